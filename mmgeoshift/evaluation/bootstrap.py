"""Bootstrap intervals of AP over frames. A resample reweights the frames, and matches nothing."""

import numpy as np
from scipy.sparse import csr_array

from .box_matches import BoxMatches

RESAMPLE_COUNT = 1000
_RECALLS = np.linspace(0, 1, 101)
_BATCH_SIZE = 100  # Limits the (objects, resamples) arrays.


def resample_ap(matches: BoxMatches) -> np.ndarray:
    """Compute AP on resamples of the frames, which are the same for every detector.

    Args:
        matches: A detector's matches.

    Returns:
        AP from 0 to 100, indexed by resample and IoU threshold. It is NaN without any object.
    """
    frame_count = len(matches.objects)
    probabilities = np.full(frame_count, 1 / frame_count)
    weights = np.random.default_rng(0).multinomial(frame_count, probabilities, RESAMPLE_COUNT)
    batches = np.split(weights, RESAMPLE_COUNT // _BATCH_SIZE)
    return np.concatenate([compute_weighted_ap(matches, batch) for batch in batches])


def compute_interval(values: np.ndarray) -> list[float]:
    """Return the 2.5th and 97.5th percentiles of the resampled ``values`` that are not NaN."""
    return np.nanpercentile(values, [2.5, 97.5]).tolist()


def compute_weighted_ap(matches: BoxMatches, weights: np.ndarray) -> np.ndarray:
    """Compute COCO's AP of datasets that repeat the frames.

    Args:
        matches: The matches in F frames, at T IoU thresholds.
        weights: How often each of B datasets contains each frame, shape (B, F).

    Returns:
        AP from 0 to 100, shape (B, T), averaged over the classes that occur in each dataset.
    """
    weights = np.ascontiguousarray(weights.T, float)
    sums = np.zeros((len(matches.object_ids), weights.shape[1]))
    class_counts = np.zeros(weights.shape[1])
    order = np.argsort(-matches.scores, stable=True)
    for label, frame_object_counts in matches.object_counts.items():
        object_counts = frame_object_counts @ weights
        class_counts += object_counts > 0
        class_order = order[matches.labels[order] == label]
        for iou_index, is_counted in enumerate(matches.is_counted):
            indices = class_order[is_counted[class_order]]
            is_correct = matches.object_ids[iou_index, indices] > 0
            frame_indices = matches.frame_indices[indices]
            sums[iou_index] += _integrate_precision(
                is_correct, frame_indices, weights, object_counts
            )
    return (100 * sums / np.where(class_counts, class_counts, np.nan)).T


def _integrate_precision(
    is_correct: np.ndarray,
    frame_indices: np.ndarray,
    weights: np.ndarray,
    object_counts: np.ndarray,
) -> np.ndarray:
    """Return the (B,) AP of one class's detections, by descending score, for (F, B) weights."""
    # Precision peaks only at true positives. Row k counts the boxes that end with the k-th.
    ends = np.append(0, np.flatnonzero(is_correct) + 1)
    entries = np.ones(ends[-1]), frame_indices[: ends[-1]], ends
    box_counts = (csr_array(entries, (len(ends) - 1, len(weights))) @ weights).cumsum(0)
    correct_counts = weights[frame_indices[is_correct]].cumsum(0)
    precision = np.maximum.accumulate((correct_counts / box_counts.clip(1))[::-1])[::-1]
    level_counts = _RECALLS.searchsorted(correct_counts / object_counts.clip(1), 'right')
    return (precision * np.diff(level_counts, axis=0, prepend=0)).sum(0) / len(_RECALLS)
