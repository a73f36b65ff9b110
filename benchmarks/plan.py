"""The rows of the benchmark."""

from dataclasses import dataclass

MODELS = {
    "ResNet-50": "resnet50_v1b",
    "MobileNetV2": "mobilenetv2_1.0",
    "ArcFace r100": "arcface_r100",
    "RetinaFace mnet.25": "mnet.25",
    "RetinaFace R50": "retinaface_r50",
    "YOLOv3": "yolo3_darknet53_coco",
    "SSD-512": "ssd_512_resnet50_v1_coco",
    "DeepLab-v3": "deeplab_resnet50_citys",
}
BATCHES = (1, 8, 32)
# In each result, both are a median and its standard error.
OVERHEAD = "microseconds over the bare graph"
ON_HOST = "microseconds over the bare graph, on the host"
OF_ONE_SIZE = ("ArcFace r100",)  # a dense layer reads its whole last map
_IN_TORCHVISION = ("ResNet-50", "MobileNetV2", "DeepLab-v3")
_IN_DETAIL = ("ResNet-50", "RetinaFace mnet.25", "YOLOv3")
_HEAVY = ("RetinaFace R50", "SSD-512", "DeepLab-v3")
_ONCE = {"ResNet-50": "warm_start", "RetinaFace mnet.25": "faces"}


@dataclass(frozen=True)
class Row:
    """`extras` are the ways to run it besides mxtrt's in fp16. `profile` times each kernel."""

    model: str
    file: str
    batch: int
    extras: tuple[str, ...]
    profile: bool = False

    def __str__(self) -> str:
        return f"{self.file}@{self.batch}"


def _main_row(model: str, batch: int) -> Row:
    wanted = {
        "by_hand": True,
        "eager": True,
        "compiled": model in _IN_TORCHVISION,
        "fp32": batch == 1 or (batch == 32 and model not in _HEAVY),
        "map": batch == 1,
        "dynamic": True,
        "preprocess": model in _IN_DETAIL and batch != 8,
        "interfaces": model in _IN_DETAIL and batch != 8,
        _ONCE.get(model, ""): model in _ONCE and batch == 1,
    }
    extras = tuple(name for name, is_wanted in wanted.items() if is_wanted)
    return Row(model, MODELS[model], batch, extras, model in ("YOLOv3", "SSD-512"))


ROWS = [
    *(_main_row(model, batch) for model in MODELS for batch in BATCHES),
    Row("Faster R-CNN", "faster_rcnn_resnet50_v1b_voc", 1, (), profile=True),
    Row("R(2+1)D-18", "r2plus1d_resnet18_kinetics400", 1, ("by_hand",), profile=True),
    Row("BERT", "gluonnlp_bert_qa", 1, ("by_hand",), profile=True),
]
