"""Release 0.1.0 put no checksum in a page, so its pages are known by rendering them again as it did."""

import re

# What a page of one of its runs has gained since, and what stood there.
_CHANGES = (
    (rb'<(p|span) class="without bad">.*?</\1>', b""),
    (rb"(<figcaption>\w+) on validation rows, ", rb"\1 on held-out rows, "),
    (rb'(?s)<span class="cause">.*?</span>|<style class="wrapping">.*?</style>\n', b""),
    (rb"Batches sent but not done", b"Batches lost"),
    (rb'text-anchor="end" dx="\d+"', b'text-anchor="middle"'),
)


def as_first_release(page: bytes) -> bytes:
    for added, replacement in _CHANGES:
        page = re.sub(added, replacement, page)
    return page
