# What `mim search mmgeoshift` lists. Results are ours, at seed 0. The full-size configs have not
# been trained, so they have none.
Collections:
  - {Name: Faster R-CNN, README: docs/zoo.md}
  - {Name: RetinaNet, README: docs/zoo.md}
  - {Name: FCOS, README: docs/zoo.md}
  - {Name: RTMDet, README: docs/zoo.md}

Models:
  - Name: faster-rcnn_mobilenetv2_fpn_source
    In Collection: Faster R-CNN
    Config: configs/faster_rcnn/faster-rcnn_mobilenetv2_fpn_source.py
  - Name: faster-rcnn_mobilenetv2_fpn_aggregator
    In Collection: Faster R-CNN
    Config: configs/faster_rcnn/faster-rcnn_mobilenetv2_fpn_aggregator.py
  - Name: faster-rcnn_mobilenetv2_fpn_geoshift
    In Collection: Faster R-CNN
    Config: configs/faster_rcnn/faster-rcnn_mobilenetv2_fpn_geoshift.py
  - Name: faster-rcnn_r101_fpn_source
    In Collection: Faster R-CNN
    Config: configs/faster_rcnn/faster-rcnn_r101_fpn_source.py
  - Name: faster-rcnn_r101_fpn_aggregator
    In Collection: Faster R-CNN
    Config: configs/faster_rcnn/faster-rcnn_r101_fpn_aggregator.py
  - Name: faster-rcnn_r101_fpn_geoshift
    In Collection: Faster R-CNN
    Config: configs/faster_rcnn/faster-rcnn_r101_fpn_geoshift.py
  - Name: faster-rcnn_r18_fpn_source
    In Collection: Faster R-CNN
    Config: configs/faster_rcnn/faster-rcnn_r18_fpn_source.py
  - Name: faster-rcnn_r18_fpn_aggregator
    In Collection: Faster R-CNN
    Config: configs/faster_rcnn/faster-rcnn_r18_fpn_aggregator.py
  - Name: faster-rcnn_r18_fpn_geoshift
    In Collection: Faster R-CNN
    Config: configs/faster_rcnn/faster-rcnn_r18_fpn_geoshift.py
  - Name: faster-rcnn_r50_c4_source
    In Collection: Faster R-CNN
    Config: configs/faster_rcnn/faster-rcnn_r50_c4_source.py
  - Name: faster-rcnn_r50_c4_aggregator
    In Collection: Faster R-CNN
    Config: configs/faster_rcnn/faster-rcnn_r50_c4_aggregator.py
  - Name: faster-rcnn_r50_c4_geoshift
    In Collection: Faster R-CNN
    Config: configs/faster_rcnn/faster-rcnn_r50_c4_geoshift.py
  - Name: faster-rcnn_r50_fpn_source
    In Collection: Faster R-CNN
    Config: configs/faster_rcnn/faster-rcnn_r50_fpn_source.py
  - Name: faster-rcnn_r50_fpn_aggregator
    In Collection: Faster R-CNN
    Config: configs/faster_rcnn/faster-rcnn_r50_fpn_aggregator.py
  - Name: faster-rcnn_r50_fpn_geoshift
    In Collection: Faster R-CNN
    Config: configs/faster_rcnn/faster-rcnn_r50_fpn_geoshift.py
  - Name: faster-rcnn_swin-t_fpn_source
    In Collection: Faster R-CNN
    Config: configs/faster_rcnn/faster-rcnn_swin-t_fpn_source.py
  - Name: faster-rcnn_swin-t_fpn_aggregator
    In Collection: Faster R-CNN
    Config: configs/faster_rcnn/faster-rcnn_swin-t_fpn_aggregator.py
  - Name: faster-rcnn_swin-t_fpn_geoshift
    In Collection: Faster R-CNN
    Config: configs/faster_rcnn/faster-rcnn_swin-t_fpn_geoshift.py
  - Name: retinanet_r50_fpn_source
    In Collection: RetinaNet
    Config: configs/retinanet/retinanet_r50_fpn_source.py
  - Name: retinanet_r50_fpn_aggregator
    In Collection: RetinaNet
    Config: configs/retinanet/retinanet_r50_fpn_aggregator.py
  - Name: retinanet_r50_fpn_geoshift
    In Collection: RetinaNet
    Config: configs/retinanet/retinanet_r50_fpn_geoshift.py
  - Name: fcos_r50_fpn_source
    In Collection: FCOS
    Config: configs/fcos/fcos_r50_fpn_source.py
  - Name: fcos_r50_fpn_aggregator
    In Collection: FCOS
    Config: configs/fcos/fcos_r50_fpn_aggregator.py
  - Name: fcos_r50_fpn_geoshift
    In Collection: FCOS
    Config: configs/fcos/fcos_r50_fpn_geoshift.py
  - Name: rtmdet_tiny_source
    In Collection: RTMDet
    Config: configs/rtmdet/rtmdet_tiny_source.py
  - Name: rtmdet_tiny_aggregator
    In Collection: RTMDet
    Config: configs/rtmdet/rtmdet_tiny_aggregator.py
  - Name: rtmdet_tiny_geoshift
    In Collection: RTMDet
    Config: configs/rtmdet/rtmdet_tiny_geoshift.py
  - Name: viewpoint_source
    In Collection: Faster R-CNN
    Config: configs/small/viewpoint_source.py
    Results:
      - {Task: Object Detection, Dataset: viewpoint, Metrics: {box AP50: 57.4}}
  - Name: viewpoint_aggregator
    In Collection: Faster R-CNN
    Config: configs/small/viewpoint_aggregator.py
    Results:
      - {Task: Object Detection, Dataset: viewpoint, Metrics: {box AP50: 52.3}}
  - Name: viewpoint_geoshift
    In Collection: Faster R-CNN
    Config: configs/small/viewpoint_geoshift.py
    Results:
      - {Task: Object Detection, Dataset: viewpoint, Metrics: {box AP50: 68.0}}
  - Name: viewpoint_views
    In Collection: Faster R-CNN
    Config: configs/small/viewpoint_views.py
    Metadata:
      FLOPs: 64000000000
      inference time (ms/im):
        - {value: 785, hardware: 2 AMD EPYC cores, backend: PyTorch, batch size: 1, mode: FP32}
    Results:
      - {Task: Object Detection, Dataset: viewpoint, Metrics: {box AP: 40.1, box AP50: 88.8}}
  - Name: fov_source
    In Collection: Faster R-CNN
    Config: configs/small/fov_source.py
    Metadata:
      FLOPs: 11200000000
      inference time (ms/im):
        - {value: 119, hardware: 2 AMD EPYC cores, backend: PyTorch, batch size: 1, mode: FP32}
    Results:
      - {Task: Object Detection, Dataset: fov, Metrics: {box AP: 28.7, box AP50: 53.8}}
  - Name: fov_views
    In Collection: Faster R-CNN
    Config: configs/small/fov_views.py
    Metadata:
      FLOPs: 44200000000
      inference time (ms/im):
        - {value: 726, hardware: 2 AMD EPYC cores, backend: PyTorch, batch size: 1, mode: FP32}
    Results:
      - {Task: Object Detection, Dataset: fov, Metrics: {box AP: 40.6, box AP50: 74.2}}
