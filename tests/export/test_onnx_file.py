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

from clips import chirps, error_line, invoke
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
    "taps": (16, 1, 40),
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


def write_model(given, nodes, opset, outputs="y", metadata=(), **saving):
    text = f'<ir_version: 8, opset_import: ["" : {opset}]> g ({given}) => ({outputs}) {{{nodes}}}'
    model, rng = onnx.parser.parse_model(text), np.random.default_rng(0)
    onnx.helper.set_model_props(model, dict(metadata))
    if "ai.onnx.ml" in nodes:
        model.opset_import.add(domain="ai.onnx.ml", version=2)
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
    Path("steps.json").write_text('{"scale": 0.001, "mean": [0, 0, 0]}')
    assert "give --preprocess a file" in error_line(exported(preprocess="steps.json"))
    Path("steps.json").write_text(json.dumps(steps))
    assert "Parity passed" in exported(preprocess="steps.json").stderr
    logits = Classifier("bundle").predict(PICTURES[0]).source_logits
    np.testing.assert_allclose(
        logits, whole_graph(prepare(Image.fromarray(PICTURES[0]))), atol=1e-4
    )


def floats(name, *values):
    text = ", ".join(str(float(x)) for x in values)
    return f"{name} = Constant <value = float[{len(values)}, 1, 1] {{{text}}}> ()"


def squeezed(picture, white=255):
    image = Image.fromarray(picture).resize((32, 32), Image.BILINEAR)
    return np.asarray(image, np.float32).transpose(2, 0, 1) * np.float32(white / 255)


def cropped(picture):
    steps = [transforms.Resize(32), transforms.CenterCrop(32), transforms.ToTensor()]
    return transforms.Compose(steps)(Image.fromarray(picture)).numpy()


RAW = "float[N, 3, 32, 32] raw"
MEAN, DEVIATION = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
NAMES = "{0: 'ant', 1: 'bee', 2: \"cat's\"}"
ULTRALYTICS = {"author": "Ultralytics", "task": "classify", "imgsz": "[32, 32]", "names": NAMES}
# By name: the graph's input, its first nodes, its metadata, and the input that it then expects.
STATEMENTS = {
    "Keras' Rescaling": (
        "float[N, 32, 32, 3] raw",
        floats("k", 1 / 255) + "s = Mul(raw, k) x = Transpose <perm = [0, 3, 1, 2]> (s)",
        {},
        lambda x: squeezed(x).transpose(1, 2, 0),
    ),
    "from -1 to 1": (
        RAW,
        floats("k", 127.5) + floats("u", 1) + "s = Div(raw, k) x = Sub(s, u)",
        {},
        squeezed,
    ),
    "Caffe's means": (
        RAW,
        floats("k", 104, 117, 123) + "x = Sub(raw, k)",
        {},
        lambda x: squeezed(x)[::-1],
    ),
    "Caffe's means after a swap": (
        RAW,
        floats("k", 104, 117, 123) + "o = Constant <value_ints = [2, 1, 0]> ()"
        "s = Gather <axis = 1> (raw, o) x = Sub(s, k)",
        {},
        squeezed,
    ),
    "torchvision's Normalize": (
        RAW,
        floats("k", *MEAN.ravel())
        + floats("d", *DEVIATION.ravel())
        + "s = Sub(raw, k) x = Div(s, d)",
        {},
        lambda x: squeezed(x, 1),
    ),
    "bytes": (
        "uint8[N, 3, 32, 32] raw",
        "x = Cast <to = 1> (raw)",
        {},
        lambda x: np.uint8(squeezed(x)),
    ),
    "Ultralytics": ("float[N, 3, H, W] x", "", ULTRALYTICS, cropped),
    "YOLOv5": (
        NCHW,
        "",
        {"stride": "32", "names": NAMES},
        lambda x: (cropped(x) - MEAN) / DEVIATION,
    ),
    "ONNX's metadata": (
        NCHW,
        "",
        {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "Normalized_1_1"},
        lambda x: squeezed(x, 2)[::-1] - 1,
    ),
    "Custom Vision": (
        NCHW,
        "",
        {
            "Image.NominalPixelRange": "Normalized_0_1",
            "CustomVision.Preprocess.CropMethod": "FullImageShorterSide",
            "CustomVision.Preprocess.NormalizeMean": "[0.0, 0.0, 0.0]",
            "CustomVision.Preprocess.NormalizeStd": "[1.0, 1.0, 1.0]",
        },
        cropped,
    ),
}


def assert_logits(prepare):
    logits = Classifier("bundle").predict(PICTURES[0]).source_logits
    np.testing.assert_allclose(logits, whole_graph(prepare(PICTURES[0])), 1e-4, 1e-4)


@pytest.mark.parametrize("kind", STATEMENTS)
def test_the_file_is_the_authority_on_its_scaling(kind):
    given, start, metadata, prepare = STATEMENTS[kind]
    write_model(given, start + BODY + GEMM, 17, metadata=metadata)
    assert "The model takes levels" in invoke(export, "--checkpoint", "model.onnx").stderr
    assert_logits(prepare)
    if "names" in metadata:
        assert Bundle("bundle").manifest.labels == ["ant", "bee", "cat's"]
    if kind != "YOLOv5":  # which has ImageNet's levels
        assert "imagenet is not used" in exported().stderr
        assert_logits(prepare)


def test_only_a_written_scale_overrules_the_file(folder_of):
    given, start, _, prepare = STATEMENTS["from -1 to 1"]
    write_model(given, start + BODY + GEMM, 17)
    for steps, white in (({"mean": 0.5, "std": 0.5}, 255), ({}, 255), ({"scale": 2 / 255}, 2)):
        Path("steps.json").write_text(json.dumps(steps))
        assert ("from 0 to 255" in exported(preprocess="steps.json").stderr) == bool(steps)
        assert_logits(lambda x, white=white: prepare(x, white))
    ended = exported(preprocess=folder_of("timm-resnet") / "config.json")
    assert "takes levels from 0 to 255" in error_line(ended)


@pytest.mark.parametrize(
    "start",
    [
        "x = Identity(raw)",
        floats("k", 0.458, 0.448, 0.45)
        + floats("b", 0.03, 0.088, 0.188)
        + "s = Mul(raw, k) x = Sub(s, b)",
        "x = Sqrt(raw)",
        "k = ReduceMean(raw) x = Sub(raw, k)",
    ],
)
def test_a_scaling_that_the_file_does_not_state_is_not_guessed(start):
    write_model(RAW, start + BODY + GEMM, 17)
    assert "does not say how" in error_line(invoke(export, "--checkpoint", "model.onnx"))


def test_a_model_from_core_ml_with_its_scaler_and_its_names():
    start = "x = ImageScaler <scale = 1.0, bias = [-104.0, -117.0, -123.0]> (raw)"
    names = """p = Softmax(y) i = ArgMax <axis = 1> (p)
        n = Constant <value = string[3] {"ant", "bee", "cat"}> ()
        best = ai.onnx.ml.ArrayFeatureExtractor(n, i)"""
    zipped = 'all = ai.onnx.ml.ZipMap <classlabels_strings = ["ant", "bee", "cat"]> (p)'
    for nodes, outputs in (
        (names, "string[N, 1] best"),
        (names + zipped, "seq(map(string, float)) all"),
    ):
        write_model(RAW, start + BODY + GEMM + nodes, 7, outputs)
        Path("labels.txt").write_text("cat\nant\nBee")
        ended = invoke(export, "--checkpoint", "model.onnx", "--labels", "labels.txt")
        assert "the model's own order is kept" in ended.stderr
        assert Bundle("bundle").manifest.labels == ["ant", "Bee", "cat"]
    write_model(RAW, start + BODY + GEMM, 7)
    assert_logits(lambda x: squeezed(x)[::-1])


def test_custom_visions_files_beside_the_model():
    write_model(*FORMS["gemm"])
    stated = {
        "Image.NominalPixelRange": "NominalRange_0_255",
        "CustomVision.Postprocess.Method": "ClassificationMultiLabel",
    }
    Path("metadata_properties.json").write_text(json.dumps(stated))
    invoke(export, "--checkpoint", "model.onnx")
    assert_logits(squeezed)
    manifest = Bundle("bundle").manifest
    assert (manifest.labels, manifest.multi_label) == (["crane", "dog", "crane"], True)


@pytest.mark.parametrize(
    ("nodes", "outputs", "options"),
    [
        ("p = Sigmoid(y)", "p", []),
        ("p = Sigmoid(y)", "y, p", []),
        ("p = Sigmoid(y) i = ArgMax <axis = 1> (p)", "i", []),
        ("", "y", ["--multi-label"]),
    ],
)
def test_scores_that_end_in_a_sigmoid_stay_apart(nodes, outputs, options):
    write_model(NCHW, BODY + GEMM + nodes, 17, outputs)
    assert "It is multi-label" in exported(*options).stderr
    write_model(NCHW, BODY + GEMM + "p = Softmax(y)", 17, "y, p")
    expected = torch.tensor(whole_graph(imagenet(PICTURES[0], (32, 32)))).sigmoid()
    np.testing.assert_allclose(Classifier("bundle").step(PICTURES[0]).scores, expected, atol=1e-5)
    assert "ends in a softmax" in error_line(exported("--multi-label"))


@pytest.mark.parametrize(
    ("shape", "axes", "samples"),
    [("N, T", "1", 40_000), ("1, 1, 4000", "", 4000), ("4000", "0, 1", 4000)],
)
def test_a_model_of_raw_sound(shape, axes, samples):
    start = (
        f"k = Constant <value_ints = [{axes}]> () w = Unsqueeze(x, k)"
        if axes
        else "w = Identity(x)"
    )
    nodes = "a = Conv <strides = [20]> (w, taps) r = Relu(a)"
    nodes += "p = GlobalAveragePool(r) fused = Flatten(p)"
    write_model(f"float[{shape}] x", start + nodes + GEMM, 17)
    assert "sample_rate" in error_line(invoke(export, "--checkpoint", "model.onnx"))
    Path("steps.json").write_text('{"sample_rate": 8000}')
    assert "Parity passed" in exported(preprocess="steps.json").stderr
    sound = chirps(16_000, 3)[:samples]
    given = sound.reshape([1] * shape.count(",") + [-1])
    [expected] = onnxruntime.InferenceSession("model.onnx").run(None, {"x": given})[0]
    logits = Classifier("bundle").predict(audio=sound, sample_rate=8000).source_logits
    np.testing.assert_allclose(logits, expected, atol=1e-4)


def test_one_answer_to_varied_samples_is_refused():
    """The graph's first layer is so weak that only levels up to 255 move its answer."""
    weaken = floats("k", 1 / 40) + "x = Mul(raw, k)"
    write_model(RAW, weaken + BODY + GEMM, 17)
    Path("labels.txt").write_text("ant\nbee\ncat")
    Path("levels.json").write_text('{"scale": 1}')
    Path("faint.json").write_text("{}")
    for number, colour in enumerate(["red", "lime", "blue", "white", "black", "yellow"]):
        for folder in (Path("flat"), Path("sorted", ["ant", "bee"][number % 2])):
            folder.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (40, 40), colour).save(folder / f"{number}.png")
    for folder in ("flat", "sorted"):
        ended = exported("--samples", folder, preprocess="faint.json")
        assert f"to everything in {folder}; check --preprocess" in error_line(ended)
        assert not Path("bundle").exists()
    assert "Parity passed" in exported("--samples", "sorted", preprocess="levels.json").stderr
    assert "Parity passed" in exported("--samples", "sorted/ant", preprocess="faint.json").stderr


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
    Path("labels.txt").write_text("cracked\n")
    exported()
    assert Bundle("bundle").manifest.labels == ["nothing", "cracked"]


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
    write_model(*FORMS["gemm"], metadata=ULTRALYTICS | {"task": "detect"})
    assert "task detect" in error_line(exported())
    Path("model.onnx").write_bytes(Path("model.onnx").read_bytes()[:200])
    assert "not a whole ONNX model" in error_line(exported())
