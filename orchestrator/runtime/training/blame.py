"""An exception in the user's own code is shown with their frames, and not ours."""

import contextlib
import traceback
from collections.abc import Iterator
from pathlib import Path

from orchestrator.formats.filenames import CODE_FOLDER
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.links.conversation import Ended


@contextlib.contextmanager
def users_traceback(release: Path) -> Iterator[None]:
    try:
        yield
    except Ended:
        raise
    except (Exception, SystemExit) as error:
        code, ours = f"{release / CODE_FOLDER}/", f"{release / 'orchestrator'}/"
        frames = traceback.extract_tb(error.__traceback__)
        first = next((index for index, frame in enumerate(frames) if frame.filename.startswith(code)), None)
        if first is None and not isinstance(error, SystemExit):
            raise
        shown = [frame for frame in frames[first or 0 :] if not frame.filename.startswith(ours)][-20:]
        lines = ["Traceback (most recent call last):\n", *traceback.format_list(shown)]
        lines += [str(error)] if isinstance(error, RuntimeFault) else traceback.format_exception_only(error)
        raise RuntimeFault("\n" + "".join(lines).replace(code, "").rstrip()[-8000:]) from None
