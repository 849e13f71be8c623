import torch as th

from sb3_quantum.devices import Inbox


def batch():
    images = th.randint(256, (3, 4, 5, 7), dtype=th.uint8).contiguous(memory_format=th.channels_last)
    return [images, th.randn(3, 1), th.randint(9, (3, 4)), th.randn(3, dtype=th.float64)[:, None], th.randn(6)[::2]]


def test_an_inbox_keeps_its_addresses_and_takes_the_values_and_the_layout():
    inbox = Inbox(batch(), th.device("cpu"))
    addresses = [tensor.data_ptr() for tensor in inbox.tensors]
    for tensors in (batch(), batch()):
        inbox.fill(tensors)
        th.testing.assert_close(inbox.tensors, tensors, atol=0, rtol=0)
    assert [tensor.data_ptr() for tensor in inbox.tensors] == addresses
    assert inbox.tensors[0].is_contiguous(memory_format=th.channels_last)
