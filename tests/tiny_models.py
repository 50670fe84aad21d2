"""Small models with random weights, in the files that users bring."""

import timm
import torch
import transformers
from timm.models._hub import save_for_hf

from pgc_models.cav_mae import CavMae, CavMaeSize

TINY = CavMaeSize(4, 64, 96, audio_blocks=1, video_blocks=2, audio_rows=48, image_size=32)


def tiny_cav_mae(size=TINY, seed=0):
    """Every norm differs from every other, so that using the wrong one shows."""
    torch.manual_seed(seed)
    model = CavMae(size).eval()
    with torch.no_grad():
        for norm in (x for x in model.modules() if isinstance(x, torch.nn.LayerNorm)):
            norm.weight += 0.3 * torch.randn_like(norm.weight)
            norm.bias += 0.1 * torch.randn_like(norm.bias)
    return model


def write_plain_checkpoint(path, model):
    torch.save({f"module.{key}": tensor for key, tensor in model.state_dict().items()}, path)
    return path


def write_tiny_zero_shot(folder, kind, **preprocessing):
    """Save a random CLIP or SigLIP as the hub stores one, with a tokenizer of single letters."""
    torch.manual_seed(0)
    letters = "abcdefghijklmnopqrstuvwxyz0123456789."
    symbols = [*letters, *(x + "</w>" for x in letters), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = transformers.CLIPTokenizer({x: i for i, x in enumerate(symbols)}, merges=[])
    tower = {
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
    }
    ends = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    config = transformers.AutoConfig.for_model(
        kind,
        text_config=tower | ends | {"vocab_size": len(symbols), "max_position_embeddings": 48},
        vision_config=tower | {"image_size": 32, "patch_size": 8},
    )
    square = {"height": 32, "width": 32}
    if kind == "clip":
        sizes = {"size": {"shortest_edge": 32}, "crop_size": square}
        processor = transformers.CLIPImageProcessorPil(**sizes | preprocessing)
    else:
        processor = transformers.SiglipImageProcessorPil(size=square, **preprocessing)
    for part in (transformers.AutoModel.from_config(config), tokenizer, processor):
        part.save_pretrained(folder)
    return folder


LABELS = ["cat", "dog", "fox"]
LAYERS = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
BLOCKS = LAYERS | {"num_attention_heads": 2}
SQUARE = {"height": 32, "width": 32}
# By name: the model's type and configuration, and its processor's class and settings.
HF_MODELS = {
    "vit": (
        "vit",
        BLOCKS | {"image_size": 32, "patch_size": 8},
        "ViTImageProcessorPil",
        {"size": SQUARE},
    ),
    "resnet": (
        "resnet",
        {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]},
        "ConvNextImageProcessorPil",
        {"size": {"shortest_edge": 32}},
    ),
    "swin": (
        "swin",
        {
            "image_size": 32,
            "patch_size": 2,
            "embed_dim": 16,
            "depths": [2, 1],
            "num_heads": [2, 2],
            "window_size": 4,
        },
        "ViTImageProcessorPil",
        {"size": SQUARE},
    ),
    "ast": (
        "audio-spectrogram-transformer",
        BLOCKS | {"max_length": 96, "num_mel_bins": 64},
        "ASTFeatureExtractor",
        {"max_length": 96, "num_mel_bins": 64},
    ),
    "wav2vec2": (
        "wav2vec2",
        BLOCKS
        | {
            "conv_dim": [16] * 7,
            "num_conv_pos_embeddings": 16,
            "num_conv_pos_embedding_groups": 2,
            "classifier_proj_size": 24,
        },
        "Wav2Vec2FeatureExtractor",
        {},
    ),
    "whisper": (
        "whisper",
        {
            "d_model": 32,
            "encoder_layers": 2,
            "encoder_attention_heads": 2,
            "encoder_ffn_dim": 48,
            "decoder_layers": 1,
            "decoder_attention_heads": 2,
            "decoder_ffn_dim": 8,
            "max_source_positions": 100,
            "classifier_proj_size": 24,
        },
        "WhisperFeatureExtractor",
        {"chunk_length": 2},
    ),
}
TIMM_MODELS = {
    "resnet": ("test_resnet", {}),
    "efficientnet": ("test_efficientnet", {}),
    "deit": ("deit_tiny_distilled_patch16_224", {"depth": 2, "embed_dim": 48, "img_size": 32}),
    "grey": ("test_resnet", {"in_chans": 1}),
}


@torch.no_grad()
def enliven(model):
    """A new network's layers are often zero, or too weak for its input to reach its answer."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            torch.nn.init.normal_(layer.weight, std=layer.in_features**-0.5)
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.weight.uniform_(0.8, 1.2)
            layer.bias.normal_(std=0.1)
    return model.eval()


def write_tiny_hf(folder, name, **changes):
    torch.manual_seed(0)
    kind, settings, processor, processing = HF_MODELS[name]
    settings = settings | {"id2label": dict(enumerate(LABELS))} | changes
    auto = "Image" if "Image" in processor else "Audio"
    auto = getattr(transformers, f"AutoModelFor{auto}Classification")
    enliven(auto.from_config(transformers.AutoConfig.for_model(kind, **settings))).save_pretrained(
        folder
    )
    getattr(transformers, processor)(**processing).save_pretrained(folder)
    return folder


def write_tiny_timm(folder, name, **data):
    torch.manual_seed(0)
    architecture, arguments = TIMM_MODELS[name]
    colours = arguments.get("in_chans", 3)
    levels = {"mean": (0.4, 0.5, 0.6)[:colours], "std": (0.3, 0.2, 0.25)[:colours]}
    data = {"input_size": (colours, 32, 32), "crop_pct": 0.9} | levels | data
    model = timm.create_model(architecture, pretrained_cfg_overlay=data, num_classes=3, **arguments)
    save_for_hf(enliven(model), folder, {"label_names": LABELS}, arguments, safe_serialization=True)
    return folder


def write_tiny_clap(folder, fusion):
    torch.manual_seed(0)
    symbols = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *"abcdefghijklmnopqrstuvwxyz.Ġ"]
    tokenizer = transformers.RobertaTokenizer({x: i for i, x in enumerate(symbols)}, merges=[])
    audio = {"spec_size": 128, "window_size": 4, "depths": [2, 1], "num_attention_heads": [2, 2]}
    audio |= {"patch_embeds_hidden_size": 16, "hidden_size": 32, "enable_fusion": fusion}
    text = BLOCKS | {"vocab_size": len(symbols), "max_position_embeddings": 64}
    config = transformers.ClapConfig(text_config=text, audio_config=audio, projection_dim=24)
    extractor = transformers.ClapFeatureExtractor(
        max_length_s=2, frequency_min=50, truncation="fusion" if fusion else "rand_trunc"
    )
    for part in (enliven(transformers.ClapModel(config)), tokenizer, extractor):
        part.save_pretrained(folder)
    return folder
