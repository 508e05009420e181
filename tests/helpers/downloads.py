"""Minimal Cityscapes, KITTI and MOT20 datasets, in the layout of their downloads."""

from tests.helpers.annotation_samples import KITTI_3D, make_image, make_instance_mask, write_files

CAR_FRAME_COUNT = 13


def write_downloads(root):
    """Write the datasets, and return the matching arguments of tools/prepare_geoshift.py."""
    files = {}
    for split, city in dict(train='ulm', val='lindau', test='bonn').items():
        frame = f'{split}/{city}/{city}_000001_000019'
        files[f'cityscapes/gtFine/{frame}_gtFine_instanceIds.png'] = make_instance_mask()
        files[f'cityscapes/leftImg8bit/{frame}_leftImg8bit.png'] = make_image(format='PNG')
    for frame in range(CAR_FRAME_COUNT + 2):
        class_name = 'Car' if frame < CAR_FRAME_COUNT else 'Van'
        files[f'kitti/training/image_2/{frame:06}.png'] = make_image(format='PNG')
        files[f'kitti/training/label_2/{frame:06}.txt'] = (
            f'{class_name} 0 0 0 {30 + frame} 10 60 40 {KITTI_3D}\n'
            'DontCare -1 -1 -10 2 2 9 9 -1 -1 -1 -1000 -1000 -1000 -10\n'
        )
    for sequence in ('MOT20/train/MOT20-01', 'MOT20/train/MOT20-02'):
        files |= {f'{sequence}/img1/{frame:06}.jpg': make_image() for frame in range(1, 5)}
        files[f'{sequence}/gt/gt.txt'] = ''.join(f'{n},1,{n},5,15,40,1,1,1\n' for n in range(1, 5))
    write_files(root, files)
    return [f'--{name.lower()}={root / name}' for name in ('cityscapes', 'kitti', 'MOT20')]
