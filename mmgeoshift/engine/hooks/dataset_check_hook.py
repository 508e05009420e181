"""Validate the classes and images of a run's datasets."""

from typing import Any

from mmdet.datasets import CocoDataset
from mmengine.hooks import Hook
from mmengine.runner import Runner

from ...datasets.io.images import check_readable
from ...models import GeoShiftDetector
from ...models.utils.checks import check_class_count
from ...utils.class_names import match_classes
from ...utils.dist_utils import unwrap_model
from ...utils.errors import GeoShiftError


class DatasetCheckHook(Hook):
    """Check that every image decodes, and that the classes agree.

    mmdet's ``NumClassCheckHook`` compares only the heads with the config. This hook also compares
    the annotation file and the checkpoint, and also runs before testing.
    """

    _checkpoint_classes: list[str] | None = None

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        """Record the checkpoint's classes."""
        meta = checkpoint.get('meta', {}).get('dataset_meta')
        if isinstance(meta, dict) and meta.get('classes'):
            self._checkpoint_classes = list(meta['classes'])

    def before_train(self, runner: Runner) -> None:
        """Check the training and validation datasets."""
        model = unwrap_model(runner)
        # Stage 1 may fine-tune a checkpoint of other classes.
        is_adapting = isinstance(model, GeoShiftDetector) or 'target_dataloader' in runner.cfg
        expected = self._checkpoint_classes if is_adapting else None
        _check_dataset(runner.train_dataloader.dataset, model, expected)
        if runner.val_loop is not None:
            _check_dataset(runner.val_dataloader.dataset, model, expected)

    def before_test(self, runner: Runner) -> None:
        """Check the test dataset."""
        model = unwrap_model(runner)
        _check_dataset(runner.test_dataloader.dataset, model, self._checkpoint_classes)


def _check_dataset(dataset: Any, model: Any, checkpoint_classes: list[str] | None) -> None:
    """Check each dataset inside any concatenating, repeating or mixing wrappers."""
    if hasattr(dataset, 'datasets') or hasattr(dataset, 'dataset'):
        for inner in dataset.datasets if hasattr(dataset, 'datasets') else [dataset.dataset]:
            _check_dataset(inner, model, checkpoint_classes)
        return
    if classes := list(dataset.metainfo.get('classes', ())):
        if type(dataset) is CocoDataset:
            _check_categories(dataset, classes)
        check_class_count(model, classes)
        if checkpoint_classes not in (None, classes):
            raise GeoShiftError(
                f'Class mismatch: the checkpoint was trained on {checkpoint_classes}, and the '
                f'config lists {classes}'
            )
    paths = [dataset.get_data_info(index).get('img_path') for index in range(len(dataset))]
    if not paths:
        raise GeoShiftError(f'{dataset.ann_file}: no usable image')
    if not getattr(dataset, 'backend_args', None):  # Remote storage is left to its backend.
        check_readable([path for path in paths if path and '://' not in path])


def _check_categories(dataset: Any, classes: list[str]) -> None:
    # CocoDataset skips unknown names, and numbers the rest in the file's order, not the config's.
    categories = dataset.COCOAPI(dataset.ann_file).dataset['categories']
    names = [category['name'] for category in categories]
    if [name for name in names if name in classes] != classes:
        raise GeoShiftError(
            f'Class mismatch: the config lists {classes}, and {dataset.ann_file} has {names}. '
            "Each class must be in the file, in the file's order."
        )
    for name, label in zip(names, match_classes(names, classes), strict=True):
        if label is not None and name not in classes:
            raise GeoShiftError(
                f'Class mismatch: {dataset.ann_file} has both {classes[label]!r} and {name!r}, '
                f'and MMDetection would drop the boxes of {name!r}. Merge the two categories.'
            )
