"""Print the results of ``adapt`` and ``evaluate``."""

from collections.abc import Mapping, Sequence
from typing import Any

import typer

_AP_KEYS = ('ap', 'ap50', 'ap75')


def print_adaptation(summary: Mapping[str, Any]) -> None:
    """Print the decision, the detectors and the verdict of ``adapt``'s summary."""
    if not (recommendation := summary.get('recommendation')):  # A stored summary may be older.
        print(summary['verdict'])
        for name, score in summary.get('val_ap50', {}).items():
            print(f'On --val, {name:8} AP50 {score:5.1f}')
        return
    color = 'red' if recommendation['regressions'] else None
    typer.secho(f'\n{recommendation["headline"]}', fg=color, bold=True)
    print(*recommendation['details'], '', sep='\n')
    keys = _AP_KEYS[:2] if summary['reference']['is_val'] else ()
    table = [['', *(f'{key.upper()} (95% interval)' for key in keys), 'latency', 'pixels']]
    for name, row in summary['detectors'].items():
        cells = [_format_ap(row, key) for key in keys]
        table.append([name, *cells, f'{row["latency_ms"]} ms', f'{row["pixels"]:.2f}x'])
    _print_table(table)
    print(f'resized is the stock weights at {summary["resized_zoom"]}x the test size.')
    print(summary['verdict'])


def print_evaluation(result: Mapping[str, Any]) -> None:
    """Print the result of ``evaluate``."""
    for notice in result['notices']:
        print(notice)
    print(f'{result["frames"]} frames, {result["boxes"]} boxes. In parentheses: 95% intervals.\n')
    rows = [('all', result)]
    rows += [(f'{row["name"]} ({row["boxes"]} boxes)', row) for row in result['by_class']]
    rows += [(size, row) for size, row in result['by_size'].items()]
    table = [[name, *(_format_ap(row, key) for key in _AP_KEYS)] for name, row in rows]
    _print_table([['', *map(str.upper, _AP_KEYS)], *table])
    print(f'Latency: {result["latency_ms"]} ms per frame on {result["device"]}')
    if result['score_thr'] is not None:
        print(
            f'Score threshold with the best F1: {result["score_thr"]} '
            f'(precision {result["precision"]}%, recall {result["recall"]}%)'
        )


def _format_ap(row: Mapping[str, Any], key: str) -> str:
    if row[key] is None:
        return '    -'
    interval = row.get(f'{key}_interval')
    return f'{row[key]:5.1f}' + (' ({} to {})'.format(*interval) if interval else '')


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        line = '   '.join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        print(line.rstrip())
    print()
