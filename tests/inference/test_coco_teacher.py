import torch
from torchvision.models import resnet50

from mmgeoshift.inference.coco_teacher import load_coco_teacher


def make_huggingface_state_dict():
    """Return random tensors with the names and shapes of facebook/detr-resnet-50."""
    with torch.device('meta'):
        backbone = resnet50().state_dict()
    shapes = {
        f'model.backbone.conv_encoder.model.{key}': value.shape
        for key, value in backbone.items()
        if not key.startswith('fc.') and 'num_batches' not in key
    }
    layers = {
        'model.input_projection': (256, 2048, 1, 1),
        'model.decoder.layernorm': (256,),
        'class_labels_classifier': (92, 256),
    }
    layers |= {f'bbox_predictor.layers.{i}': (rows, 256) for i, rows in enumerate((256, 256, 4))}
    for part, attentions in dict(
        encoder=['self_attn'], decoder=['self_attn', 'encoder_attn']
    ).items():
        block = dict(fc1=(2048, 256), fc2=(256, 2048), final_layer_norm=(256,))
        for attention in attentions:
            block |= {f'{attention}.{name}_proj': (256, 256) for name in ('q', 'k', 'v', 'out')}
            block[f'{attention}_layer_norm'] = (256,)
        for index in range(6):
            layers |= {f'model.{part}.layers.{index}.{name}': s for name, s in block.items()}
    for name, shape in layers.items():
        shapes |= {f'{name}.weight': shape, f'{name}.bias': shape[:1]}
    shapes['model.query_position_embeddings.weight'] = (100, 256)
    return {key: torch.rand(shape) for key, shape in shapes.items()}


def test_huggingface_weights_load_into_matching_layers_and_classes(monkeypatch):
    original = make_huggingface_state_dict()
    monkeypatch.setattr(
        'mmgeoshift.inference.coco_teacher.load_from_huggingface',
        {'hf://facebook/detr-resnet-50': original}.get,
    )
    detector = load_coco_teacher(torch.device('cpu'))
    model = detector.model

    rows = original['class_labels_classifier.weight']
    for name, coco_id in {'person': 1, 'car': 3, 'stop sign': 13, 'toothbrush': 90}.items():
        assert torch.equal(
            model.bbox_head.fc_cls.weight[detector.classes.index(name)], rows[coco_id]
        )
    assert torch.equal(model.bbox_head.fc_cls.weight[80], rows[91])

    for part, names in dict(
        encoder=('self_attn', 'final'), decoder=('self_attn', 'encoder_attn', 'final')
    ).items():
        for norm, name in zip(getattr(model, part).layers[5].norms, names, strict=True):
            assert torch.equal(norm.bias, original[f'model.{part}.layers.5.{name}_layer_norm.bias'])
    projections = model.decoder.layers[5].cross_attn.attn.in_proj_weight.chunk(3)
    for weight, name in zip(projections, 'qkv', strict=True):
        assert torch.equal(
            weight, original[f'model.decoder.layers.5.encoder_attn.{name}_proj.weight']
        )
