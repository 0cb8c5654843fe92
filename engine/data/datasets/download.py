"""Get the raw files of a named graph from the mirror if one is set, or else from upstream.

Downloads use requests directly, because they must resume. pooch deletes an unfinished file, and
urllib3's Retry does not cover a body that is cut while it is streamed. Every file is checked by
its checksums, which also catches one that changed on the server between two parts of a download.
"""

import hashlib
import time
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from engine.data.folders import Notify, cannot_write, data_dir, locked
from engine.data.paths import typed_path
from engine.errors import DataError
from engine.options import environment

PAUSES = (1.0, 4.0)
"""The seconds to wait before each retry."""
_TIMEOUT = 30
_SECONDS_BETWEEN_REPORTS = 3.0
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)


@dataclass(frozen=True)
class Remote:
    """The files of a graph, and the URL of the folder that they are published in."""

    url: str
    files: Mapping[str, str | None]
    """The SHA-256 by file name. It is None for a zip archive, which has its own checksums."""


class _Failure(Exception):
    def __init__(self, cause: str, *, is_transient: bool = True) -> None:
        super().__init__(cause)
        self.is_transient = is_transient


def fetch(remote: Remote, notify: Notify) -> Path:
    """Return a folder with all of `remote`'s files, after downloading any missing or bad one."""
    mirror = environment.variable(environment.DATA_MIRROR)
    if folder := _mirror_folder():
        for name, sha256 in remote.files.items():
            if flaw := _flaw(folder / name, sha256):
                raise DataError(
                    f"{folder / name} {flaw}. Put {remote.url}/{name} there, or unset "
                    "NGIL_DATA_MIRROR."
                )
        return folder

    folder, base = data_dir() / "raw", (mirror or remote.url).rstrip("/")
    for name, sha256 in remote.files.items():
        if not _flaw(folder / name, sha256):
            continue
        try:
            with locked(folder / name, notify):
                if _flaw(folder / name, sha256):
                    _download(f"{base}/{name}", folder / name, sha256, notify)
        except _Failure as failure:
            rest = [f for f, sha in remote.files.items() if f != name and _flaw(folder / f, sha)]
            raise DataError(
                f"Cannot download {base}/{name}: {failure}. Try again, or fetch {name} elsewhere "
                f"and put it in {folder}" + (f", with {', '.join(rest)}." if rest else ".")
            ) from None
        except OSError as error:
            raise cannot_write(folder / name, error) from None
    return folder


def is_downloaded(remote: Remote) -> bool:
    """Return whether `fetch` would find all of `remote`'s files without a network."""
    folder = _mirror_folder() or data_dir() / "raw"
    return not any(_flaw(folder / name, sha256) for name, sha256 in remote.files.items())


def _mirror_folder() -> Path | None:
    mirror = environment.variable(environment.DATA_MIRROR)
    if not mirror or mirror.lower().startswith(("http://", "https://")):
        return None
    return typed_path(mirror.removeprefix("file://"))


def _flaw(path: Path, sha256: str | None, *, thorough: bool = False) -> str | None:
    """Return what is wrong with the file, or None. `thorough` also checks an archive's members."""
    try:
        with path.open("rb") as file:
            if file.read(512).removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"<"):
                return "is a web page, not the published file"
            file.seek(0)
            if sha256:
                same = hashlib.file_digest(file, "sha256").hexdigest() == sha256
                return None if same else "is not the published file"
            with zipfile.ZipFile(file) as archive:
                return "is damaged" if thorough and archive.testzip() else None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
        return "is cut short or damaged"
    except FileNotFoundError:
        return "is missing"
    except OSError as error:
        return f"cannot be read ({error.strerror})"


def _download(url: str, path: Path, sha256: str | None, notify: Notify) -> None:
    """Download `url` to `path`, with retries. An unfinished download is kept, to be resumed."""
    # The caller holds the lock, so no other process writes to this name.
    partial = path.with_name(f".{path.name}.part")
    notify(f"Downloading {url}")
    for pause in (*PAUSES, None):
        try:
            _complete(url, partial, sha256, notify)
            partial.replace(path)
            return
        except _Failure as failure:
            if pause is None or not failure.is_transient:
                raise
            notify(f"{path.name}: {failure}. Trying again.")
            time.sleep(pause)
        except OSError:
            # The disk may be full, so give the space back.
            partial.unlink(missing_ok=True)
            raise


def _complete(url: str, partial: Path, sha256: str | None, notify: Notify) -> None:
    """Fetch the rest of `partial`, and check it. Start over if a resumed file fails the check."""
    while True:
        resumed = _transfer(url, partial, notify)
        if not (flaw := _flaw(partial, sha256, thorough=True)):
            return
        partial.unlink()
        if not resumed:
            raise _Failure(f"the download {flaw}", is_transient="web page" not in flaw)


def _transfer(url: str, partial: Path, notify: Notify) -> bool:
    """Make one request for the bytes that `partial` lacks. Return whether it was resumed."""
    import requests

    start = partial.stat().st_size if partial.exists() else 0
    # A range counts the bytes as they are sent, so they must not be compressed.
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    try:
        with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT) as reply:
            status, length = reply.status_code, reply.headers.get("Content-Length", "")
            if start and (status == 416 or (status == 206 and "Content-Encoding" in reply.headers)):
                return True  # Nothing can be appended. The caller checks if the file is whole.
            if status not in (200, 206):
                cause = f"the server answers {status} {reply.reason}"
                raise _Failure(cause, is_transient=status in _TRANSIENT_STATUSES)
            start, reported = start if status == 206 else 0, time.monotonic()
            whole = f" of {(start + int(length)) / 2**20:,.1f}" if length.isdecimal() else ""
            with partial.open("ab" if start else "wb") as file:
                for chunk in reply.iter_content(2**16):
                    file.write(chunk)
                    if time.monotonic() - reported >= _SECONDS_BETWEEN_REPORTS:
                        notify(f"{url.rpartition('/')[2]}: {file.tell() / 2**20:,.1f}{whole} MiB")
                        reported = time.monotonic()
        return start > 0
    except requests.exceptions.SSLError:
        cause = "TLS failed, or the server's certificate is not trusted (see REQUESTS_CA_BUNDLE)"
        raise _Failure(cause, is_transient=False) from None
    except requests.exceptions.ChunkedEncodingError:
        raise _Failure("the connection was cut") from None
    except (requests.ConnectionError, requests.Timeout):
        raise _Failure("there is no network, or no answer from the server") from None
    except requests.RequestException as error:
        raise _Failure(str(error), is_transient=False) from None
