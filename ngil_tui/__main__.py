"""The `ngil` command."""

import gc
import os
import sys
import warnings
from contextlib import suppress

from ngil_tui.common.encoding import use_ascii_fallback
from ngil_tui.common.import_guard import refuse_shadowing
from ngil_tui.common.stdout import private_stdout


def main() -> None:
    use_ascii_fallback()
    # OpenMP threads spin long between steps, and crawl once another program wants their core.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    # A grid's runs are forked, which CUDA allows only if looking for a GPU has not started it.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    # PyG causes this one as it is imported, and a user can do nothing about it.
    warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")
    # Imports make few cycles, and searching them for some is a quarter of a short command.
    gc.set_threshold(200_000)

    try:
        refuse_shadowing()
    except ImportError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)

    try:
        from ngil_tui.cli.app import app

        with private_stdout():
            app(prog_name="ngil")
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        _give_up(error)
    finally:
        gc.freeze()


def _give_up(error: OSError) -> None:
    """What no command has explained is mostly its own output, redirected to a full disk."""
    with suppress(OSError):
        where = f": {error.filename}" if error.filename else ""
        print(f"Error: {error.strerror or error}{where}.", file=sys.stderr, flush=True)
    # Python would try the buffered output again as it exits, and complain.
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    sys.exit(3)


if __name__ == "__main__":
    main()
