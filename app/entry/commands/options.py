from typing import Annotated

import typer

Workspace = Annotated[str, typer.Option(help="The workspace to act in.")]
Encoding = Annotated[str, typer.Option(help="The file's encoding, such as gb18030.")]
