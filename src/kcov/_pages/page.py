"""A result's dict as strict JSON, and as one HTML file that needs no script and no network.

The page reads these keys, of which only the first two are needed:

    title, verdict   a heading, and one sentence
    alert            whether the verdict is bad news
    scores           a dict each: name, expected, and optionally reference and interval
    notes            sentences
    shares           {heading: {name: share}}
    sides            the names of the two tables
    columns          a dict each: column, moved, kind, change, and optionally effect and distribution
"""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

Record = Mapping[str, Any]

_HEAD = """\
<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.45 system-ui, sans-serif; color: #1d2329; background: #fff; overflow-wrap: anywhere }
body { max-width: 64rem; margin: 1.5rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem } h2 { font-size: 1.15rem; margin: 1.8rem 0 .6rem } h3 { font-size: 1rem; margin: 0 }
svg { display: block; width: 100%; height: .6rem } small { color: #56606b; font-weight: normal }
.verdict { font-size: 1.15rem; padding: .7rem 1rem; border-left: .4rem solid #2b6cb0; background: #edf3fa }
.alert { border-color: #b3261e; background: #fcedec }
.cards { display: grid; gap: 1rem; grid-template-columns: repeat(auto-fill, minmax(min(17rem, 100%), 1fr)) }
section { display: flex; flex-direction: column; padding: .8rem; border: 1px solid #d5dae0 }
section { break-inside: avoid } section p { margin: .2rem 0 .6rem; flex-grow: 1 }
.number { font-size: 1.8rem } .scale { height: 1.4rem } .histogram { height: 5rem }
.ends { display: flex; justify-content: space-between; gap: 1rem; font-size: .8rem; margin-top: .3rem }
.ends > :last-child { flex-shrink: 0 } .key { display: inline; width: .8rem; height: .8rem }
.before { fill: #2b6cb0; stroke: #2b6cb0 } .after { fill: #dd6b20; stroke: #dd6b20 } .axis { stroke: #b4bcc5 }
.histogram path, .band { fill-opacity: .35 } path { vector-effect: non-scaling-stroke }
rect { stroke-width: 0 }
</style>"""


def strict(value: Any) -> Any:
    """The value in the types of strict JSON. NaN and infinity become None, and other objects text."""
    if isinstance(value, float | np.floating):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(key): strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [strict(item) for item in value]
    if isinstance(value, np.generic) and value.dtype.kind in "biu":
        return value.item()
    return value if value is None or isinstance(value, int) else str(value)


def write_page(result: Record, path: str | os.PathLike[str]) -> None:
    Path(path).write_bytes("\n".join(_lines(result)).encode(errors="backslashreplace"))


def figure(value: float) -> str:
    """A number to three digits, or to the unit from 1,000 up to 10^12."""
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e12 else f"{value:.3g}"


def _lines(result: Record) -> Iterator[str]:
    yield _HEAD
    yield f"<title>{escape(result['title'])}</title>\n<h1>{_text(result['title'])}</h1>"
    yield f'<p class="verdict{" alert" * bool(result.get("alert"))}">{escape(result["verdict"])}</p>'
    yield _cards([_score(score) for score in result.get("scores", ()) if score["expected"] is not None])
    yield from (f"<p>{escape(note)}</p>" for note in result.get("notes", ()))
    yield _cards([_shares(heading, shares) for heading, shares in result.get("shares", {}).items() if shares])
    if moved := [column for column in result.get("columns", ()) if column["moved"]]:
        before, after = result.get("sides", ("source", "target"))
        yield "<h2>The columns that moved</h2>"
        yield f"<p>{_key('before', before)} &emsp; {_key('after', after)}</p>"
        yield _cards([_column(column) for column in moved])
    yield "</html>\n"


def _text(value: Any) -> str:
    """A user's name or level, kept from being read as markup and from turning its neighbours around."""
    return f"<bdi>{escape(str(value))}</bdi>"


def _cards(cards: list[str]) -> str:
    sections = "\n".join(f"<section>{card}</section>" for card in cards)
    return sections and f'<div class="cards">\n{sections}\n</div>'


def _svg(kind: str, shapes: str) -> str:
    """A picture in a square of side 100, stretched to its box. Its figures stand beside it as text."""
    frame = 'viewBox="0 0 100 100" preserveAspectRatio="none" overflow="visible" aria-hidden="true"'
    return f'<svg class="{kind}" {frame}>{shapes}</svg>'


def _key(side: str, name: str) -> str:
    return _svg("key", f'<rect class="{side}" width="100" height="100"/>') + f" {escape(name)}"


def _ends(*texts: str) -> str:
    return f'<div class="ends">{"".join(f"<span>{text}</span>" for text in texts)}</div>'


def _score(score: Record) -> str:
    expected, reference, interval = score["expected"], score.get("reference"), score.get("interval")
    head = f'<h3>{escape(score["name"])}</h3><div class="number">{figure(expected)}</div>'
    if reference is None or interval is None:
        return head
    first, last = min(0, interval[0], reference), max(interval[1], reference)
    last = last * 1.1 if score.get("unbounded") else 1
    low, high, middle, mark = (
        100 * (value - first) / (last - first or 1) for value in (*interval, expected, reference)
    )
    shapes = (
        '<path class="axis" d="M0 50H100"/>'
        f'<rect class="after band" x="{low:.1f}" y="20" width="{high - low:.1f}" height="60"/>'
        f'<path class="before" stroke-width="3" d="M{mark:.1f} 0V100"/>'
        f'<path class="after" stroke-width="3" d="M{middle:.1f} 0V100"/>'
    )
    words = _key("after", f"expected; 90% interval {figure(interval[0])} to {figure(interval[1])}")
    words += "<br>" + _key("before", f"{figure(reference)} on the reference")
    return f"{head}<p><small>{words}</small></p>{_svg('scale', shapes)}{_ends(figure(first), figure(last))}"


def _shares(heading: str, shares: Mapping[str, float]) -> str:
    return f"<h3>{escape(heading)}</h3>" + "".join(_bars(name, [share]) for name, share in shares.items())


def _bars(name: str, shares: Sequence[float]) -> str:
    """A name, its share or its shares before and after, and a bar for each."""
    bars = (
        _svg("bar", f'<rect class="{side}" width="{100 * share:.1f}" height="85"/>')
        for side, share in zip(("before", "after"), shares, strict=False)
    )
    return _ends(_text(name), " → ".join(f"{share:.1%}" for share in shares)) + "".join(bars)


def _column(column: Record) -> str:
    head = f"<h3>{_text(column['column'])} <small>{escape(column['kind'])}</small></h3>"
    effect = column.get("effect")
    harm = "" if effect is None else f"<br><small>effect on the output: {figure(round(effect, 4))}</small>"
    shares = column.get("distribution")
    return f"{head}<p>{escape(column['change'])}{harm}</p>{_distribution(shares) if shares else ''}"


def _distribution(shares: Record) -> str:
    missing = _bars("(missing)", shares["missing"]) if any(shares["missing"]) else ""
    if "levels" in shares:
        levels = zip(shares["levels"], shares["before"], shares["after"], strict=True)
        return "".join(_bars(name, pair) for name, *pair in levels) + missing
    edges, top, shapes = shares["edges"], max(*shares["before"], *shares["after"]), ""
    for side in ("before", "after"):
        steps = enumerate(shares[side], 1)
        outline = "".join(
            f"V{100 - 100 * share / top:.0f}H{100 * n / len(shares[side]):.1f}" for n, share in steps
        )
        shapes += f'<path class="{side}" d="M0 100{outline}V100"/>'
    return _svg("histogram", shapes) + _ends(*axis_words(edges)) + missing


def axis_words(edges: Sequence[float]) -> tuple[str, str, str]:
    """The left, middle and right text under a histogram. The ends have enough digits to tell them apart."""
    low, high = edges[0], edges[-1]
    spare = int(math.log10(max(1, abs(low) / (high - low))))
    first, last = (f"{end:.{3 + spare}g}" if spare else figure(end) for end in (low, high))
    return first, "logarithmic" * (low > 0 and high - edges[-2] > 2 * (edges[1] - low)), last
