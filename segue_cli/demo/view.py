"""The demo's screen."""

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from segue_cli.demo.player import Player
from segue_cli.terminal import plain

ROWS = 10


def screen(player: Player) -> RenderableType:
    def label(track: str) -> str:
        return plain(player.audience.titles.get(track, track))

    columns = {}
    if player.heard:
        heard = [Text(f"{event['action']:<7} {label(event['track'])}") for event in reversed(player.heard)]
        columns[f"{plain(player.heard[-1]['user'])}: latest events"] = heard
    for name, found in player.lists.items():
        before = player.previous_lists.get(name, found).tracks[:ROWS]
        columns[f"{name} ({found.source})"] = [
            Text(f"  {label(track)}") if track in before else Text(f"+ {label(track)}", "green")
            for track in found.tracks[:ROWS]
        ]
    table = Table(title=Text(f"Segue, with {plain(player.audience.description)}"), expand=True)
    for heading in columns:
        table.add_column(Text(heading), no_wrap=True, ratio=1)
    for row in range(ROWS):
        table.add_row(*(cells[row] if row < len(cells) else "" for cells in columns.values()))
    return Group(table, Text(summary(player)))


def summary(player: Player) -> str:
    figures = player.figures()
    latency = figures["latency_ms"]
    timing = f"event to list: median {latency['median']} ms, p99 {latency['p99']} ms"
    return (
        f"{figures['events_per_second']:,} events/s · {figures['events_sent']:,} sent live · "
        f"model {figures['model']} · {timing if figures['events_timed'] else 'nothing timed yet'}"
    )
