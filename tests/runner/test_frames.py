from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloche_runner.shared.frames import LENGTHS, MAX_BODY, MAX_HEADER, FrameError, FrameReader, pack

quick = settings(derandomize=True, deadline=None, database=None, max_examples=100)


@quick
@given(st.lists(st.tuples(st.fixed_dictionaries({"kind": st.text()}), st.binary())), st.lists(st.integers(0, 200)))
def test_any_split_gives_the_same_frames(frames, cuts):
    data, reader, cuts = b"".join(pack(*frame) for frame in frames), FrameReader(), sorted(cuts)
    pieces = [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    assert [frame for piece in pieces for frame in reader.feed(piece)] == frames
    assert not reader.buffer


@pytest.mark.parametrize("sizes", [(MAX_HEADER + 1, 0), (2, MAX_BODY + 1), (2**32 - 1, 2**32 - 1)])
def test_a_huge_frame_is_refused_before_it_arrives(sizes):
    with pytest.raises(FrameError, match="over the limit"):
        list(FrameReader().feed(LENGTHS.pack(*sizes)))


def test_a_frame_at_the_limit_is_awaited():
    assert list(FrameReader().feed(LENGTHS.pack(MAX_HEADER, MAX_BODY))) == []


@pytest.mark.parametrize(
    "header", [b"", b"\xff", b"[]", b"{}", b'{"kind":1}', b"[" * 100_000, b"9" * 5000], ids=lambda h: repr(h[:12])
)
def test_a_bad_header_is_refused(header):
    with pytest.raises(FrameError, match=r"not JSON|no kind"):
        list(FrameReader().feed(LENGTHS.pack(len(header), 0) + header))


@quick
@given(st.binary())
def test_garbage_gives_no_frame(data):
    for stream in (data, LENGTHS.pack(len(data), 0) + data):
        with suppress(FrameError):
            assert list(FrameReader().feed(stream)) == []
