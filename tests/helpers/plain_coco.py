"""pycocotools as its documentation uses it, as a reference for the evaluation."""

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def compute_coco_stats(dataset, results, category_ids=None):
    """Return AP, AP50, AP75 and the AP of small, medium and large boxes, from 0 to 100."""
    ground_truth = COCO()
    ground_truth.dataset = dict(dataset, info={})
    ground_truth.createIndex()
    evaluator = COCOeval(ground_truth, ground_truth.loadRes(results), 'bbox')
    evaluator.params.catIds = category_ids or evaluator.params.catIds
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return (100 * evaluator.stats[:6]).tolist()
