"""An exception in the user's own code is shown with their frames, and not ours."""

import contextlib
import traceback
from collections.abc import Iterator
from pathlib import Path

from orchestrator.protocol.filenames import CODE_FOLDER
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.secret_text import shortened
from orchestrator.runtime.transport.conversation import Ended


@contextlib.contextmanager
def users_traceback(release: Path, worker: str, has_private_rows: bool) -> Iterator[None]:
    """An exception's text often quotes a cell, so for rows that must stay on their device it stays there too."""
    try:
        yield
    except Ended:
        raise
    except (Exception, SystemExit) as error:
        # The worker's release may be a later one than that from which its client imported this.
        code, ours = f"{release / CODE_FOLDER}/", f"{Path(__file__).parents[2]}/"
        frames = traceback.extract_tb(error.__traceback__)
        first = next((index for index, frame in enumerate(frames) if frame.filename.startswith(code)), None)
        is_hidden = has_private_rows and not isinstance(error, RuntimeFault)
        if first is None and not isinstance(error, SystemExit) and not is_hidden:
            raise
        shown = [frame for frame in frames[first or 0 :] if not frame.filename.startswith(ours)][-20:]
        lines = ["Traceback (most recent call last):\n", *traceback.format_list(shown or frames[-5:])]
        if is_hidden:
            kept = Path(f"{worker}.error.txt").absolute()
            kept.write_text(traceback.format_exc(), encoding="utf-8")
            lines.append(f"{type(error).__name__}. Its text may quote a row, so it stays on the device, in {kept}")
        elif isinstance(error, RuntimeFault):
            lines.append(str(error))
        else:
            lines += traceback.format_exception_only(error)
        raise RuntimeFault("\n" + shortened("".join(lines).replace(code, "").rstrip(), 8000)) from None
