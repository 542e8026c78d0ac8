"""One module per command or group. Each has a Typer `app`, and imports heavy modules only when it runs."""
