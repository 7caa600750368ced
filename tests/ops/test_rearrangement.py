import numpy as np
import pytest
from helpers import check, fault, tilelang, whole_numbers

from irtool import api


def test_transpose():
    x, body = whole_numbers((8, 24)), 'tile = T.sblock_alloc_buffer((8, 24), scope="local.fragment")\n'
    check(tilelang(f"{body}T.copy(X, tile)\nT.transpose(tile, Y)", X=(8, 24), Y=(24, 8)), {"X": x}, {"Y": x.T})
    assert fault(api.parse, tilelang("T.transpose(X, Y)", X=(8, 24), Y=(8, 24)))[0] == "type"


@pytest.mark.parametrize(("stride", "dilation", "pad"), [(1, 1, 1), (2, 1, 0), (1, 2, 2)])
def test_im2col(stride, dilation, pad):
    x = whole_numbers((2, 5, 7, 4))
    padded, reach = np.pad(x, [(0, 0), (pad, pad), (pad, pad), (0, 0)]), 2 * dilation + 1
    windows = np.lib.stride_tricks.sliding_window_view(padded, (reach, reach), (1, 2))
    patches = windows[:, ::stride, ::stride, :, ::dilation, ::dilation].transpose(0, 1, 2, 4, 5, 3).reshape(-1, 36)
    body = f"""
        tile = T.sblock_alloc_buffer((16, 12), scope="shared")
        for m, k in T.grid({-(-len(patches) // 16)}, 3):
            T.im2col(X, tile, m, k, 3, {stride}, {dilation}, {pad})
            T.copy(tile, Y[m * 16:m * 16 + 16, k * 12:k * 12 + 12])
    """
    check(tilelang(body, X=x.shape, Y=patches.shape), {"X": x}, {"Y": patches})
