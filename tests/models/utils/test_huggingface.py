from mmdet.models import MobileNetV2

from mmgeoshift.models.utils.huggingface import rename_mobilenet_key

BLOCK_COUNTS = (1, 2, 3, 4, 3, 3, 1)
NORM_TENSORS = ('weight', 'bias', 'running_mean', 'running_var', 'num_batches_tracked')


def list_timm_keys():
    """List the keys of timm's MobileNetV2 in the order of its layers."""
    pairs = [('conv_stem', 'bn1')]
    for stage, block_count in enumerate(BLOCK_COUNTS):
        convs = ('conv_pw', 'conv_dw', 'conv_pwl') if stage else ('conv_dw', 'conv_pw')
        for prefix in (f'blocks.{stage}.{block}' for block in range(block_count)):
            pairs += [(f'{prefix}.{conv}', f'{prefix}.bn{n}') for n, conv in enumerate(convs, 1)]
    return [
        key
        for conv, norm in [*pairs, ('conv_head', 'bn2')]
        for key in (f'{conv}.weight', *(f'{norm}.{name}' for name in NORM_TENSORS))
    ]


def test_renamed_mobilenet_keys_are_those_of_mmdet_in_order():
    assert list(map(rename_mobilenet_key, list_timm_keys())) == list(MobileNetV2().state_dict())
