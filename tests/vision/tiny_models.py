"""Real architectures at toy size with random weights, saved as a hub checkpoint is."""

import string

import torch
import transformers as tf
from tokenizers.pre_tokenizers import ByteLevel

LAYER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
SWIN = {
    "model_type": "swin",
    "embed_dim": 8,
    "depths": [1] * 4,
    "num_heads": [1] * 4,
    "window_size": 2,
    "out_indices": [2, 3, 4],
}
SMALL_PICTURE = {"height": 64, "width": 64}


def build(name, folder):
    torch.manual_seed(0)
    for part in BUILDERS[name]():
        part.save_pretrained(folder)
    return str(folder)


def _clip_tokenizer():
    words = [*string.ascii_lowercase, *(f"{letter}</w>" for letter in string.ascii_lowercase + ".,")]
    vocab = {word: index for index, word in enumerate(["!", *words, "<|startoftext|>", "<|endoftext|>"])}
    return tf.CLIPTokenizer(vocab=vocab, merges=[], pad_token="!", model_max_length=16)


def owl(version):
    config = getattr(tf, f"{version}Config")(
        text_config=LAYER | {"vocab_size": 64, "bos_token_id": 55, "eos_token_id": 56},
        vision_config=LAYER | {"image_size": 64, "patch_size": 16},
        projection_dim=16,
    )
    model = getattr(tf, f"{version}ForObjectDetection")(config)
    for head in (model.box_head, model.class_head):
        for parameter in head.parameters():
            parameter.data.normal_(0, 0.1)
    images = getattr(tf, f"{version}ImageProcessor")(size=SMALL_PICTURE)
    return model, getattr(tf, f"{version}Processor")(images, _clip_tokenizer())


def omdet():
    config = tf.OmDetTurboConfig(
        text_config=LAYER
        | {"model_type": "clip_text_model", "vocab_size": 64, "bos_token_id": 55, "eos_token_id": 56},
        backbone_config=SWIN,
        image_size=64,
        num_queries=8,
        text_projection_in_dim=16,
        text_projection_out_dim=16,
        class_embed_dim=16,
        apply_layernorm_after_vision_backbone=False,
        encoder_in_channels=[16, 32, 64],
        encoder_hidden_dim=32,
        decoder_hidden_dim=32,
        vision_features_channels=[32] * 3,
        decoder_num_layers=1,
        encoder_dim_feedforward=16,
        decoder_dim_feedforward=16,
        task_encoder_hidden_dim=16,
    )
    images = tf.DetrImageProcessor(size=SMALL_PICTURE, do_pad=False)
    return tf.OmDetTurboForObjectDetection(config), tf.OmDetTurboProcessor(images, _clip_tokenizer())


def grounding_dino(version="GroundingDino"):
    # The model finds the ends of phrases by BERT's own ids for these tokens.
    fixed = {
        0: "[PAD]",
        100: "[UNK]",
        101: "[CLS]",
        102: "[SEP]",
        103: "[MASK]",
        1012: ".",
        1: "red",
        2: "mug",
        3: "cat",
    }
    tokenizer = tf.BertTokenizer(vocab={fixed.get(index, f"w{index}"): index for index in range(1030)})
    config = getattr(tf, f"{version}Config")(
        backbone_config=SWIN,
        text_config=LAYER | {"model_type": "bert", "vocab_size": 1030},
        d_model=32,
        num_queries=8,
        encoder_layers=1,
        decoder_layers=2,
        encoder_ffn_dim=32,
        decoder_ffn_dim=32,
    )
    images = tf.GroundingDinoImageProcessor(size={"shortest_edge": 96, "longest_edge": 160})
    return getattr(tf, f"{version}ForObjectDetection")(config), tf.GroundingDinoProcessor(images, tokenizer)


def rt_detr():
    config = tf.RTDetrV2Config(
        backbone_config=tf.RTDetrResNetConfig(
            embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=[2, 3, 4]
        ),
        encoder_in_channels=[8] * 3,
        encoder_hidden_dim=32,
        d_model=32,
        decoder_in_channels=[32] * 3,
        num_queries=8,
        decoder_layers=2,
        encoder_ffn_dim=16,
        decoder_ffn_dim=16,
        id2label={0: "red mug", 1: "cat"},
    )
    return tf.RTDetrV2ForObjectDetection(config), tf.RTDetrImageProcessor(size=SMALL_PICTURE)


def depth_pro():
    vit = {
        "model_type": "dinov2",
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "patch_size": 4,
        "image_size": 32,
    }
    config = tf.DepthProConfig(
        patch_size=32,
        fusion_hidden_size=16,
        intermediate_hook_ids=[1, 0],
        intermediate_feature_dims=[16, 16],
        scaled_images_feature_dims=[16] * 3,
        merge_padding_value=1,
        use_fov_model=True,
        image_model_config=dict(vit),
        patch_model_config=dict(vit),
        fov_model_config=dict(vit),
    )
    model = tf.DepthProForDepthEstimation(config)
    # A field of view near 90° and an inverse depth near 0.25, which together mean 2 m.
    model.fov_model.head.layers[-1].bias.data.fill_(90)
    model.head.layers[-2].weight.data.zero_()
    model.head.layers[-2].bias.data.fill_(0.25)
    return model, tf.DepthProImageProcessor(size={"height": 128, "width": 128})


def depth_anything(kind="metric"):
    backbone = tf.Dinov2Config(
        hidden_size=16,
        num_hidden_layers=4,
        num_attention_heads=2,
        image_size=56,
        out_indices=[1, 2, 3, 4],
        reshape_hidden_states=False,
    )
    config = tf.DepthAnythingConfig(
        backbone_config=backbone,
        reassemble_hidden_size=16,
        neck_hidden_sizes=[8] * 4,
        fusion_hidden_size=8,
        depth_estimation_type=kind,
        max_depth=20,
    )
    images = tf.DPTImageProcessor(
        size={"height": 56, "width": 56}, keep_aspect_ratio=True, ensure_multiple_of=14
    )
    return tf.DepthAnythingForDepthEstimation(config), images


def zoedepth():
    backbone = tf.BeitConfig(
        **LAYER | {"num_hidden_layers": 4},
        image_size=64,
        out_indices=[1, 2, 3, 4],
        reshape_hidden_states=False,
        use_relative_position_bias=True,
    )
    config = tf.ZoeDepthConfig(
        backbone_config=backbone,
        neck_hidden_sizes=[8] * 4,
        fusion_hidden_size=8,
        bottleneck_features=8,
        bin_embedding_dim=8,
        bin_configurations=[
            {"name": "nyu", "n_bins": 4, "min_depth": 0.001, "max_depth": 10.0},
            {"name": "kitti", "n_bins": 4, "min_depth": 0.001, "max_depth": 80.0},
        ],
        num_patch_transformer_layers=4,
        patch_transformer_hidden_size=128,
        patch_transformer_intermediate_size=8,
        patch_transformer_num_attention_heads=2,
    )
    images = tf.ZoeDepthImageProcessor(size=SMALL_PICTURE, ensure_multiple_of=32)
    return tf.ZoeDepthForDepthEstimation(config), images


def molmo2():
    special = ["<|endoftext|>", "<|image|>", "<|video|>", "<im_patch>", "<im_col>", "<im_start>", "<im_end>"]
    special += ["<low_res_im_start>", "<frame_start>", "<frame_end>", "<im_low>"]
    vocab = {word: index for index, word in enumerate([*special, *sorted(ByteLevel.alphabet())])}
    tokenizer = tf.Qwen2Tokenizer(vocab=vocab, merges=[])
    tokenizer.add_tokens(special, special_tokens=True)
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8}
    config = tf.Molmo2Config(
        text_config=LAYER | heads | {"vocab_size": len(vocab)},
        vision_config=LAYER | heads,
        adapter_config=heads
        | {"vision_feature_layer": [0], "hidden_size": 16, "intermediate_size": 16, "text_hidden_size": 16},
        image_patch_id=3,
        image_start_token_id=5,
        image_end_token_id=6,
        low_res_image_start_token_id=7,
        frame_start_token_id=8,
        frame_end_token_id=9,
    )
    template = "<|image|>{{ messages[0].content[1].text }}"
    processor = tf.Molmo2Processor(tf.Molmo2ImageProcessor(), tf.Molmo2VideoProcessor(), tokenizer, template)
    return tf.Molmo2ForConditionalGeneration(config), processor


def qwen2_5_vl():
    special = ["<|endoftext|>", "<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"]
    vocab = {word: index for index, word in enumerate([*special, *sorted(ByteLevel.alphabet())])}
    tokenizer = tf.Qwen2Tokenizer(vocab=vocab, merges=[])
    tokenizer.add_tokens(special, special_tokens=True)
    rope = {"rope_type": "default", "mrope_section": [2, 1, 1], "rope_theta": 10000.0}
    config = tf.Qwen2_5_VLConfig(
        text_config=LAYER
        | {
            "vocab_size": len(vocab),
            "num_key_value_heads": 2,
            "rope_parameters": rope,
            "bos_token_id": 0,
            "eos_token_id": 0,
            "initializer_range": 0.5,
        },
        vision_config={
            "depth": 1,
            "hidden_size": 16,
            "num_heads": 2,
            "intermediate_size": 16,
            "out_hidden_size": 16,
        },
        vision_start_token_id=1,
        image_token_id=2,
        vision_end_token_id=3,
        video_token_id=4,
    )
    template = "<|vision_start|><|image_pad|><|vision_end|>{{ messages[0].content[1].text }}"
    processor = tf.Qwen2_5_VLProcessor(
        tf.Qwen2VLImageProcessor(), tokenizer, tf.Qwen2VLVideoProcessor(), template
    )
    return tf.Qwen2_5_VLForConditionalGeneration(config), processor


BUILDERS = {
    builder.__name__: builder
    for builder in (omdet, grounding_dino, rt_detr, depth_pro, depth_anything, zoedepth, qwen2_5_vl, molmo2)
} | {
    "relative_depth": lambda: depth_anything("relative"),
    "owlv2": lambda: owl("Owlv2"),
    "owlvit": lambda: owl("OwlViT"),
    "mm_grounding_dino": lambda: grounding_dino("MMGroundingDino"),
}
