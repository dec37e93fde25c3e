"""Picks the source of a command's answers, and loads only that one."""

from cachemeter.cli.file_options import FileOptions
from cachemeter.cli.source import Source
from cachemeter.reports.window import Window


def choose(files: FileOptions, url: str, token: str | None, window: Window) -> Source:
    if files.paths:
        from cachemeter.cli.offline import FileSource

        return FileSource(files, window)
    from cachemeter.cli.online import ServiceSource
    from cachemeter.cli.remote import Remote

    return ServiceSource(Remote(url, token), window, files.route)
