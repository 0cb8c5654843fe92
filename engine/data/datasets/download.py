"""Raw files: from the mirror if one is set, else downloaded once from upstream."""

import hashlib
import os
import time
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from engine.data.folders import Notify, cannot_write, data_dir, locked
from engine.data.paths import typed_path
from engine.errors import DataError

PAUSES = (1.0, 4.0)
"""Seconds before each new try."""
_TIMEOUT = 30
_SECONDS_BETWEEN_REPORTS = 3.0
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


@dataclass(frozen=True)
class Remote:
    url: str
    files: Mapping[str, str | None]
    """Each file's SHA-256. One without is a zip archive, which carries checksums of its own."""


class _Failure(Exception):
    def __init__(self, cause: str, *, may_pass: bool) -> None:
        super().__init__(cause)
        self.may_pass = may_pass


def fetch(remote: Remote, notify: Notify) -> Path:
    """The folder that holds all of `remote`'s files, each of them checked."""
    mirror = os.environ.get("NGIL_DATA_MIRROR")
    if mirror and not mirror.lower().startswith(("http://", "https://")):
        folder = typed_path(mirror.removeprefix("file://"))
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


def _flaw(path: Path, sha256: str | None, *, thorough: bool = False) -> str | None:
    """Why `path` is not the file that is wanted, if it is not."""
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
    # The lock makes a fixed name safe, and the next try reuses what a killed one left.
    partial = path.with_name(f".{path.name}.part")
    notify(f"Downloading {url}")
    try:
        for pause in (*PAUSES, None):
            try:
                _transfer(url, partial, path.name, notify)
                if flaw := _flaw(partial, sha256, thorough=True):
                    raise _Failure(f"what came {flaw}", may_pass="web page" not in flaw)
                break
            except _Failure as failure:
                if pause is None or not failure.may_pass:
                    raise
                notify(f"{path.name}: {failure}. Trying again.")
                time.sleep(pause)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _transfer(url: str, partial: Path, name: str, notify: Notify) -> None:
    import requests

    try:
        with requests.get(url, stream=True, timeout=_TIMEOUT) as reply, partial.open("wb") as file:
            if (status := reply.status_code) != 200:
                cause = f"the server answers {status} {reply.reason}"
                raise _Failure(cause, may_pass=status in _PASSING_STATUSES)
            length, reported = reply.headers.get("Content-Length", ""), time.monotonic()
            whole = f" of {int(length) / 2**20:,.1f}" if length.isdecimal() else ""
            for chunk in reply.iter_content(2**16):
                file.write(chunk)
                if time.monotonic() - reported >= _SECONDS_BETWEEN_REPORTS:
                    notify(f"{name}: {file.tell() / 2**20:,.1f}{whole} MiB")
                    reported = time.monotonic()
    except requests.exceptions.SSLError:
        cause = "TLS failed, or the server's certificate is not trusted (see REQUESTS_CA_BUNDLE)"
        raise _Failure(cause, may_pass=False) from None
    except requests.exceptions.ChunkedEncodingError:
        raise _Failure("the connection was cut", may_pass=True) from None
    except (requests.ConnectionError, requests.Timeout):
        raise _Failure("there is no network, or no answer from the server", may_pass=True) from None
    except requests.RequestException as error:
        raise _Failure(str(error), may_pass=False) from None
