import json
from pathlib import Path
from typing import Annotated

import typer

from gputap.cli.options import Json
from gputap.errors import UsageError
from gputap.report.findings import print_findings
from gputap.report.text import make_console, plain


def check(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Traces, or folders of them.", readable=False)],
    as_json: Json = False,
    repair: Annotated[
        Path | None, typer.Option(metavar="OUT_FILE", readable=False, help="Write a mended copy of one trace.")
    ] = None,
) -> None:
    """Say whether traces can be believed: ours, torch.profiler's or dynolog's."""
    from gputap.trace.check_files import check_paths, repair_file
    from gputap.trace.paths import trace_files

    document: dict[str, object] = {}
    if repair is None:
        results = deciding = check_paths(paths)
    else:
        files = [file for path in paths for file in trace_files(path)]
        if len(files) != 1:
            raise UsageError(f"--repair takes one trace, but {len(files)} were named. Repair them one by one.")
        before, changes, after = repair_file(files[0], repair)
        results, deciding = [before], [after]
        document["repair"] = {**after.as_json(), "changes": changes}
    if as_json:
        print(json.dumps({"files": [result.as_json() for result in results], **document}, indent=2))
    else:
        console = make_console()
        for result in results:
            print_findings(console, result.file, result.findings)
        if repair is not None:
            for change in changes or ["nothing needed mending"]:
                console.print(plain(f"changed  {change}", "dim"))
            print_findings(console, after.file, after.findings)
    raise typer.Exit(int(any(finding.severity == "error" for result in deciding for finding in result.findings)))
