"""`polydex serve`."""

from typing import Annotated

import typer

from polydex.cli.common import DataOption, JsonOption, data_folder, print_json
from polydex.cli.display import say


def serve(
    data: DataOption = None,
    host: Annotated[
        str, typer.Option("--host", metavar="HOST", envvar="POLYDEX_HOST", help="Loopback only, unless keys are set.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(metavar="N", envvar="POLYDEX_PORT", min=0, max=65535, help="0 takes a free port.")
    ] = 8000,
    as_json: JsonOption = False,
) -> None:
    """Serve a data folder over HTTP, and create it if needed.

    Keys come from POLYDEX_ACCESS_KEY_ID and POLYDEX_SECRET_ACCESS_KEY, and the engine's settings from variables such
    as POLYDEX_CACHE_MB.

    \b
    Example:
      polydex serve --data polydex-data --port 8000
    """
    from polydex.api import server

    folder = data_folder(data)

    def announce(url: str) -> None:
        if as_json:
            print_json({"url": url, "data": str(folder)})
        else:
            say(f"Polydex is serving {folder} at {url}")
            say(f"The API is described at {url}/docs. Press Ctrl-C to stop.", "dim")

    server.serve(folder, host, port, announce)
