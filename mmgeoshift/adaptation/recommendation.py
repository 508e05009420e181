"""Choose the detector to deploy, and word the reasons for the terminal and the report."""

from collections.abc import Mapping
from typing import Any

from .comparison import Comparison
from .job import AdaptationJob

# A detector with more pixels is recommended only if its AP, from 0 to 100, is this much higher.
_MIN_AP_GAIN = 0.5
_MIN_VAL_FRAMES = 30

type Rows = Mapping[str, Mapping[str, Any]]


def build_recommendation(job: AdaptationJob, comparison: Comparison) -> dict[str, Any]:
    """Recommend a detector and its score threshold.

    Args:
        job: The inputs of the adaptation.
        comparison: The measurements of its detectors.

    Returns:
        The ``recommendation`` of summary.json, as docs/evaluate.md describes it.
    """
    detectors = comparison.detectors
    # A detector with several names goes by the first, which takes the least change to deploy.
    first_names = {detector: name for name, detector in reversed(list(detectors.items()))}
    rows = {k: row for k, row in comparison.rows.items() if k in first_names.values()}
    name, regressions = first_names[detectors['adapted']], dict[str, str]()
    if comparison.has_val:
        candidates = {k: row for k, row in rows.items() if k != 'resized'}
        # AP does not show what a resize does to the classes that are not adapted.
        if 'resized' in rows and job.adapts_all_classes:
            pixels = comparison.rows['adapted']['pixels']  # They differ only by padding.
            candidates['resized'] = dict(rows['resized'], pixels=pixels)
        name = select_detector(candidates)
        regressions = find_regressions(rows)
    config = None if name in ('stock', 'student') else f'{name}.py'
    checkpoint = None if name == 'stock' else f'{name}.pth'

    decision = f'Deploy {checkpoint} with {config or "your own config"}'
    if name == 'stock':
        decision = 'Keep your current config and checkpoint'
    elif comparison.has_val:
        decision += f': AP {rows[name]["ap"]} on --val, up from {rows["stock"]["ap"]}'
    sentences = [f'{decision}.', *_explain_choice(name, rows, comparison)]
    sentences.append(_explain_threshold(rows[name], comparison))
    if regressions:
        sentences.insert(0, f'Accuracy fell on --val: {"; ".join(regressions.values())}.')
    return dict(
        detector=name,
        config=config,
        checkpoint=checkpoint,
        score_thr=rows[name]['score_thr'],
        regressions=list(regressions),
        headline=sentences[0],
        details=sentences[1:],
    )


def select_detector(rows: Rows) -> str:
    """Select the cheapest detector whose AP is within ``_MIN_AP_GAIN`` of the best.

    Args:
        rows: Each detector's ``ap`` and ``pixels``. Ties go to the first.

    Returns:
        Its name. Pixels below the stock detector's count as equal to them, so its AP is at least
        the stock detector's.
    """
    best_ap = max(row['ap'] for row in rows.values())
    names = [name for name, row in rows.items() if round(best_ap - row['ap'], 1) < _MIN_AP_GAIN]
    return min(names, key=lambda name: (max(1, rows[name]['pixels']), -rows[name]['ap']))


def find_regressions(rows: Rows) -> dict[str, str]:
    """Describe, by name, each result whose ``ap`` or ``ap50`` is below the stock detector's."""
    stock, regressions = rows['stock'], {}
    for name, row in rows.items():
        key = next((key for key in ('ap', 'ap50') if row[key] < stock[key]), None)
        if key and name != 'resized':
            regressions[name] = f'{name} {key.upper()} {row[key]}, down from {stock[key]}'
    return regressions


def _explain_choice(name: str, rows: Rows, comparison: Comparison) -> list[str]:
    row, stock, sentences = rows[name], rows['stock'], []
    if not comparison.has_val:
        sentences.append(
            'Accuracy was not measured: this choice rests on model-labelled frames. '
            'The command mmgeoshift evaluate measures it on labelled ones.'
        )
    elif name == 'stock':
        sentences.append(f'No result improves enough on its AP of {stock["ap"]} on --val.')
    else:
        low, high = row['ap_gain_interval']
        caveat = ' It includes 0, so the gain may be chance.' * (low <= 0)
        sentences.append(f'The 95% interval of the gain is {low:+} to {high:+} AP.{caveat}')
    if comparison.has_val and len(comparison.samples) < _MIN_VAL_FRAMES:
        sentences.append(f'--val has under {_MIN_VAL_FRAMES} frames: the intervals are unreliable.')
    if name == 'resized':
        zoom = comparison.resized_zoom
        sentences.append(f'These are your own weights, at {zoom:.2f}x the test size.')
    if name != 'stock':
        latency, stock_latency = row['latency_ms'], stock['latency_ms']
        sentences.append(
            f"Its latency is {latency} ms. The stock detector's is {stock_latency} ms."
        )
    return sentences


def _explain_threshold(row: Mapping[str, Any], comparison: Comparison) -> str:
    frame_count = len(comparison.samples)
    if row['score_thr'] is None:
        reference = '--val' if comparison.has_val else 'the model-labelled frames'
        return f'No score threshold is recommended, since no box matches one of {reference}.'
    start = f'Use a score threshold of {row["score_thr"]}'
    rates = f'precision {row["precision"]}% and recall {row["recall"]}%'
    if comparison.has_val:
        return f'{start}: {rates}, the best F1 on the {frame_count} frames of --val.'
    return (
        f'{start}. It best reproduces the boxes of {frame_count} model-labelled frames ({rates}). '
        'That is agreement, not accuracy: those boxes can be wrong or missing.'
    )
