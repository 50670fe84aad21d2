"""Users' own ONNX files, in the forms that exporters write, against ONNX Runtime on the whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import torch
from PIL import Image
from torchvision import transforms

from clips import error_line, invoke
from pgc_export.cli import export
from pgc_runtime import Classifier
from pgc_runtime.bundle.files import Bundle

RNG = np.random.default_rng(0)
PICTURES = [RNG.integers(256, size=(*size, 3), dtype="u1") for size in ((90, 133), (70, 41))]
SHAPES = {
    "stem": (8, 3, 3, 3),
    "first": (16, 3, 3, 3),
    "grey": (8, 1, 3, 3),
    "inner": (16, 8, 3, 3),
    "rows": (3, 16),
    "columns": (16, 3),
    "other": (16, 3),
    "point": (3, 16, 1, 1),
    "one": (16, 1),
    "wide": (16 * 7 * 7, 3),
    "bias": (3,),
}
BODY = """
    a = Conv <strides = [2, 2]> (x, stem)
    location = Relu(a)
    c = Conv <strides = [2, 2]> (location, inner)
    maps = Relu(c)
    pooled = GlobalAveragePool(maps)
    fused = Flatten(pooled)
"""
GEMM = "y = Gemm <transB = 1> (fused, rows, bias)"
NCHW = "float[N, 3, 32, 32] x"
# By name: the graph's input, its nodes, and its opset.
FORMS = {
    "gemm": (NCHW, BODY + GEMM, 17),
    "scaled gemm": (NCHW, BODY + "y = Gemm <alpha = 0.5, beta = 2.0> (fused, columns, bias)", 21),
    "matmul, softmax": (
        NCHW,
        BODY + "m = MatMul(fused, columns) l = Add(bias, m) y = Softmax(l)",
        13,
    ),
    "transposed weight": (NCHW, BODY + "t = Transpose(rows) y = MatMul(fused, t)", 11),
    "1 x 1 convolution": (NCHW, BODY + "m = Conv(pooled, point, bias) y = Flatten(m)", 9),
    "pooled last": (NCHW, BODY + "m = Conv(maps, point, bias) y = GlobalAveragePool(m)", 7),
    "unpooled": (NCHW, BODY + "f = Flatten(maps) y = Gemm(f, wide, bias)", 8),
    "two heads": (
        NCHW,
        BODY + "m = MatMul(fused, columns) r = Sqrt(fused) n = MatMul(r, other) y = Add(m, n)",
        17,
    ),
    "computed shape": (
        "float[N, C, H, W] x",
        BODY + "s = Shape <end = 1> (x) k = Constant <value_ints = [-1]> ()"
        "t = Concat <axis = 0> (s, k) m = Conv(pooled, point, bias) y = Reshape(m, t)",
        17,
    ),
    "batch of one": (
        "float[1, 3, 32, 32] x",
        BODY
        + "s = Constant <value_ints = [1, -1]> () f = Reshape(pooled, s) y = MatMul(f, columns)",
        17,
    ),
    "batch of four": (
        "float[4, 3, 32, 32] x",
        BODY
        + "s = Constant <value_ints = [4, 16]> () f = Reshape(pooled, s) y = MatMul(f, columns)",
        17,
    ),
    "only four": (
        "float[4, 3, 32, 32] x",
        BODY + "s = Constant <value_ints = [2, 32]> () t = Constant <value_ints = [4, 16]> ()"
        "e = Reshape(pooled, s) r = Sqrt(e) f = Reshape(r, t) y = MatMul(f, columns)",
        17,
    ),
    "channels last": (
        "float[N, 32, 32, 3] pixels",
        "x = Transpose <perm = [0, 3, 1, 2]> (pixels)" + BODY + GEMM,
        15,
    ),
    "not square": ("float[N, 3, 24, 40] x", BODY + GEMM, 17),
}


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("labels.txt").write_text("crane\ndog\ncrane\n")


def write_model(given, nodes, opset, outputs="y", **saving):
    text = f'<ir_version: 8, opset_import: ["" : {opset}]> g ({given}) => ({outputs}) {{{nodes}}}'
    model, rng = onnx.parser.parse_model(text), np.random.default_rng(0)
    for name, shape in SHAPES.items():
        if any(name in node.input for node in model.graph.node):
            array = rng.normal(0, 0.2, shape).astype(np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, "model.onnx", **saving)


def exported(*options, preprocess="imagenet"):
    given = ["--checkpoint", "model.onnx", "--labels", "labels.txt", "--preprocess", preprocess]
    return invoke(export, "--backbone", "onnx", *given, *options)


def imagenet(picture, size):
    steps = [transforms.Resize(round(max(size) * 256 / 224)), transforms.CenterCrop(size)]
    steps += [
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
    return transforms.Compose(steps)(Image.fromarray(picture)).numpy()


def whole_graph(tensor):
    session = onnxruntime.InferenceSession("model.onnx")
    [given] = session.get_inputs()
    frames = given.shape[0] if isinstance(given.shape[0], int) else 1
    return session.run(["y"], {given.name: np.array([tensor] * frames)})[0][0].ravel()


@pytest.mark.parametrize("form", FORMS)
def test_the_bundle_gives_the_whole_graphs_scores(form):
    write_model(*FORMS[form])
    assert "Parity passed" in exported().stderr
    classifier = Classifier("bundle")
    assert classifier.labels == ("crane", "dog", "crane")
    size = {"not square": (24, 40), "computed shape": (224, 224)}.get(form, (32, 32))
    for picture in PICTURES:
        tensor, logits = imagenet(picture, size), classifier.predict(picture).source_logits
        expected = whole_graph(tensor.transpose(1, 2, 0) if form == "channels last" else tensor)
        scores = torch.tensor(logits).softmax(0) if "softmax" in form else logits
        np.testing.assert_allclose(scores, expected, atol=1e-4)


@pytest.mark.parametrize("form", ["pooled last", "batch of one", "scaled gemm"])
@pytest.mark.parametrize(("target", "precision"), [("cpu", "int8"), ("cuda", "fp16")])
def test_lower_precisions_cover_convolutions(form, target, precision):
    write_model(*FORMS[form], save_as_external_data=True, size_threshold=0)
    ended = exported("--target", target, "--precision", precision, "--probes-only")
    assert "Parity passed" in ended.stderr
    bundle = Bundle("bundle")
    tensors = onnx.load(bundle.path("image_tower")).graph.initializer
    [inner] = [x for x in tensors if tuple(x.dims) == SHAPES["inner"]]
    assert inner.data_type == {"int8": inner.INT8, "fp16": inner.FLOAT16}[precision]
    assert bundle.manifest.batched == (target == "cuda")


@pytest.mark.parametrize(
    ("given", "start", "steps", "prepare"),
    [
        (
            "uint8[N, 32, 32, 3] raw",
            "f = Cast <to = 1> (raw) t = Transpose <perm = [0, 3, 1, 2]> (f)"
            "k = Constant <value_float = 255.0> () x = Div(t, k)" + BODY,
            {"scale": 1, "color": "bgr"},
            lambda image: np.asarray(image.resize((32, 32), Image.BILINEAR))[..., ::-1],
        ),
        (
            "float[N, 1, 32, 32] x",
            BODY.replace("stem", "grey"),
            {"mean": 0.25, "std": 0.5, "resample": "bicubic"},
            lambda image: np.float32([image.convert("L").resize((32, 32))]) / 127.5 - 0.5,
        ),
    ],
)
def test_preprocessing_from_a_file(given, start, steps, prepare):
    write_model(given, start + GEMM, 17)
    assert "give --preprocess a file" in error_line(exported())
    Path("steps.json").write_text(json.dumps(steps))
    assert "Parity passed" in exported(preprocess="steps.json").stderr
    logits = Classifier("bundle").predict(PICTURES[0]).source_logits
    np.testing.assert_allclose(
        logits, whole_graph(prepare(Image.fromarray(PICTURES[0]))), atol=1e-4
    )


def test_int8_takes_the_first_layer_if_there_is_no_other():
    nodes = "a = Conv(x, first) r = Relu(a) p = GlobalAveragePool(r) fused = Flatten(p)"
    write_model(NCHW, nodes + GEMM, 17)
    assert "Parity passed" in exported("--precision", "int8", "--probes-only").stderr
    tensors = onnx.load(Bundle("bundle").path("image_tower")).graph.initializer
    assert [x.data_type for x in tensors if len(x.dims) == 4] == [onnx.TensorProto.INT8]


def test_a_folder_with_its_labels_and_preprocessing(folder_of):
    write_model(*FORMS["gemm"])
    for name in ("config.json", "preprocessor_config.json"):
        shutil.copy(folder_of("hf-vit") / name, name)
    assert "from 'cat' to 'fox'" in invoke(export, "--checkpoint", ".").stderr
    assert Bundle("bundle").manifest.network.picture.summary == "32 x 32, squeezed"


def test_one_logit_is_two_classes_and_other_outputs_are_passed_over():
    write_model(NCHW, BODY + "m = MatMul(fused, one) y = Sigmoid(m)", 17, outputs="maps, y")
    Path("labels.txt").write_text("good\ncracked\n")
    exported()
    scores = dict(Classifier("bundle").predict(PICTURES[0]).source_top())
    assert scores["cracked"] == pytest.approx(whole_graph(imagenet(PICTURES[0], (32, 32)))[0], 1e-4)


@pytest.mark.parametrize(
    ("kind", "shape", "settings"),
    [
        ("hf-whisper", (80, 200), "preprocessor_config.json"),
        ("timm-deit", (3, 32, 32), "config.json"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_transformer_with_its_own_configuration(
    backbone_of, bundle_of, folder_of, kind, shape, settings
):
    model = backbone_of(kind).source.module.model.model
    torch.onnx.export(model, torch.zeros(1, *shape), "model.onnx", dynamo=False, opset_version=14)
    assert "Parity passed" in exported(preprocess=folder_of(kind) / settings).stderr
    frame = PICTURES[0], RNG.normal(0, 0.1, 20_000), 16_000
    ours, theirs = (
        Classifier(x).predict(*frame) for x in ("bundle", bundle_of(kind, "fp32", "cpu"))
    )
    np.testing.assert_allclose(ours.source_logits, theirs.source_logits, atol=1e-4)


@pytest.mark.parametrize(
    ("given", "nodes", "message"),
    [
        (
            NCHW,
            BODY + "y = Identity(fused)",
            "no last linear layer to cut at: its scores come from a Relu",
        ),
        (NCHW, "y = GlobalAveragePool(x)", "no last linear layer"),
        (NCHW, BODY + "m = MatMul(fused, columns) y = Mul(m, m)", "not a linear function"),
        (NCHW + ", float[N] mask", BODY + GEMM, "has the inputs x, mask"),
        ("float[N, 7] x", "y = Identity(x)", "takes 7, and does not run on the 3 x 224 x 224"),
        (NCHW, BODY + "y = MatMul(fused, one)", "3 labels, but the model has 2"),
    ],
)
def test_graphs_that_do_not_fit(given, nodes, message):
    write_model(given, nodes, 17)
    assert message in error_line(exported())
    assert not Path("bundle").exists()


def test_files_that_do_not_fit():
    write_model(*FORMS["gemm"], save_as_external_data=True, location="weights", size_threshold=0)
    assert "use --backbone onnx" in error_line(exported("--backbone", "timm"))
    assert "give --preprocess" in error_line(invoke(export, "--checkpoint", "model.onnx"))
    Path("steps.json").write_text('{"stdev": 1}')
    assert "unknown field `stdev`" in error_line(exported(preprocess="steps.json"))
    Path("weights").unlink()
    assert "weights; put that beside it" in error_line(exported())
    Path("model.onnx").write_bytes(Path("model.onnx").read_bytes()[:200])
    assert "not a whole ONNX model" in error_line(exported())
