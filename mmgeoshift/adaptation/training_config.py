"""Write the config with which ``mim train`` continues from the views that ``adapt`` found."""

from collections.abc import Sequence
from pathlib import Path

import torch
from mmengine.config import Config

from ..compat.config_text import dump_config
from ..datasets.io.frame_loader import split_pipeline
from ..inference.export import build_inference_config, remove_file_references
from ..models.necks.fitted_views import limit_views
from ..utils.config_utils import get_inner_dataset, get_third_party_imports
from ..utils.fileio import write_bytes
from ..utils.paths import config_path
from .job import AdaptationJob
from .labeller import list_octave_views


def write_training_config(
    path: Path, job: AdaptationJob, zoom: float, checkpoint: str, target: Sequence[str]
) -> None:
    """Apply ``stages/views.py`` to the base detector, unless it has masks or no training data.

    Args:
        path: The output file. It needs no other config, and names no storage backend.
        job: The inputs of the adaptation.
        zoom: The zoom that the view search found.
        checkpoint: The base detector's checkpoint.
        target: The directories and videos of the footage.
    """
    base = job.base_detector
    if job.with_mask or not base.cfg.get('train_dataloader'):
        return
    cfg = build_inference_config(base.cfg, base.classes)
    cfg.train_dataloader = remove_file_references(base.cfg.to_dict()['train_dataloader'])
    cfg.custom_imports = dict(imports=[*get_third_party_imports(cfg), 'mmgeoshift'])
    detector_type, dataset = cfg.model.type, get_inner_dataset(cfg.test_dataloader)
    loading = split_pipeline(dataset.pipeline)[0]
    cfg.update(train_cfg={}, optim_wrapper={})  # `_delete_` is consumed only for an existing key.
    cfg.merge_from_dict(Config.fromfile(config_path('stages/views.py')).views)
    dataset = get_inner_dataset(cfg.test_dataloader)
    dataset.pipeline = [*loading, *split_pipeline(dataset.pipeline)[1]]

    neck = cfg.model.homography_neck
    rows = torch.tensor(list_octave_views(zoom, neck.num_homographies))
    limit_views(rows, neck.budget)
    neck.init = [[round(value, 3) for value in row] for row in rows.tolist()]
    neck.base_size = base.pipeline.get_resized_size(job.frames[0].image.shape[:2])[::-1]
    cfg.model.detector_type = detector_type
    cfg.target_dataloader.dataset.data_root = list(target)
    cfg.load_from = str(Path(checkpoint).absolute()) if Path(checkpoint).is_file() else checkpoint
    cfg.randomness = dict(seed=job.seed)
    write_bytes(path, dump_config(cfg).encode())
