import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from torch.nn import functional

from sb3_quantum.networks.designs import ImageDesign
from sb3_quantum.networks.encoders import (
    CompactEncoder,
    DifferenceConv,
    Foreground,
    MotionEncoder,
    SceneEncoder,
    _roll_on_device,
    _shift_at_random,
)


def images(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize("shape", [(4, 84, 84), (4, 53, 55), (3, 52, 52), (1, 60, 52)])
@pytest.mark.parametrize("layout", [th.contiguous_format, th.channels_last])
def test_bytes_are_pooled_as_torch_pools_floats(shape, layout):
    th.manual_seed(0)
    frames = th.randint(256, (3, *shape), dtype=th.uint8).contiguous(memory_format=layout)
    frames[0] = 255
    pooled = Foreground(shape[0], shape[1] // 2, shape[2] // 2).eval()(frames)
    th.testing.assert_close(pooled, 4 * functional.avg_pool2d(frames / 255, 2))
    for kind in (CompactEncoder, MotionEncoder, SceneEncoder):
        encoder = kind(images(*shape)).eval()
        th.testing.assert_close(encoder(frames), encoder(frames / 255), atol=1e-4, rtol=0)


@pytest.mark.parametrize("channels", [1, 2, 4])
def test_differences_of_the_weights_are_those_of_the_frames(channels):
    th.manual_seed(0)
    conv, frames = DifferenceConv(channels, 5, 4, stride=2), th.randn(2, channels, 10, 10)
    changes = th.cat([2 * frames.diff(dim=1), frames[:, -1:]], dim=1)
    th.testing.assert_close(conv(frames), functional.conv2d(changes, conv.weight, conv.bias, stride=2))


def test_the_motion_encoder_ignores_place_and_shifts_only_in_updates():
    th.manual_seed(0)
    encoder, frames = MotionEncoder(images(4, 200, 200)), th.zeros(1, 4, 200, 200, dtype=th.uint8)
    frames[..., 90:96, 90:96] = th.randint(256, (4, 6, 6))
    with th.no_grad():
        features = encoder(frames)
        th.testing.assert_close(encoder(frames.roll((8, -16), (2, 3))), features, atol=1e-5, rtol=0)
    th.testing.assert_close(encoder.eval()(frames), features)
    pair = th.cat([frames, th.zeros_like(frames)])  # whose mean stays the same from batch to batch
    assert len({round(encoder.train()(pair)[0, 0].item(), 3) for _ in range(10)}) > 3


@pytest.mark.parametrize("probability", [0, 0.25, 1])
def test_shift_probability_is_the_share_of_training_batches_that_draw_a_shift(probability):
    th.manual_seed(0)
    encoder = ImageDesign(encoder="scene", filters=[2, 2, 2], shift_probability=probability).make_encoder(images(4, 52, 52))
    frames = th.randint(256, (2, 4, 52, 52), dtype=th.uint8)
    outputs = [encoder(frames) for _ in range(400)]
    unmoved = encoder.eval()(frames)
    moved = np.mean([not th.allclose(output, unmoved, atol=1e-4) for output in outputs])
    assert moved == pytest.approx(probability * 24 / 25, rel=0.2)  # one of the 25 shifts is none


def test_the_scene_encoder_adds_features_of_place_to_the_motion_encoders():
    frames = th.zeros(1, 4, 200, 160, dtype=th.uint8)
    frames[..., 90:96, 70:76] = th.randint(256, (4, 6, 6))
    encoders = []
    for kind in (MotionEncoder, SceneEncoder):
        th.manual_seed(0)
        encoders.append(kind(images(4, 200, 160)).eval())
    motion, scene = encoders
    features = scene(frames)
    assert features.shape == (1, scene.features_dim)
    th.testing.assert_close(features[:, :64], motion(frames))
    assert (scene(frames.roll(8, 2)) - features)[:, 64:].abs().mean() > 0.1

    maps = th.randn(3, 64, *scene.scene.kernel_size)
    th.testing.assert_close(scene.scene(maps), functional.conv2d(maps, scene.scene.weight, scene.scene.bias).flatten(1))


def test_the_motion_encoder_states_its_smallest_image():
    with pytest.raises(ValueError, match="at least 52x52"):
        MotionEncoder(images(4, 51, 84))


def test_a_gpus_shift_is_the_cpus():
    rows = th.randn(2, 5, 7, 3)
    assert th.equal(_roll_on_device(rows, th.tensor([-2, 1])), rows.roll((-2, 1), (1, 2)))


def test_a_gpus_shift_reads_no_number_back():
    """A CUDA graph cannot do that. Nor can the meta device, whose tensors have no values."""
    pixels = th.empty(2, 3, 5, 7, device="meta")
    assert _shift_at_random(pixels, 2, probability=0.5).shape == pixels.shape
