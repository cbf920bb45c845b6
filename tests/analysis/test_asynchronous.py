"""Hopper's and Blackwell's pipelines: waits, elections, clusters, bulk copies and products."""

import pytest

from synergy_ml.analysis.counting.copies import DEFAULT_TILE_BYTES
from synergy_ml.analysis.extract import analyse_source

FIRST = "mov.u32 %t, %tid.x; setp.eq.u32 %first, %t, 0;"
LOAD = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
STORE = "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group"


def count(body, directives="", grid=1, **options):
    text = f""".version 8.7\n.target sm_100a\n.shared .b8 smem[64];
        .entry k(.param .u64 p, .param .u32 n, .param .b8 maps[256]) .reqntid 128 {directives} {{
        ld.param.u64 %p, [p]; ld.param.u32 %n, [n]; mov.b64 %a, maps; add.u64 %b, %a, 128;
        {FIRST} {body} }}"""
    (kernel,) = analyse_source(text, "ptx", grid=grid, **options)
    return kernel


def total(kernel, feature):
    return kernel.per_thread[feature] * kernel.threads


def kinds(kernel):
    return [each.kind for each in kernel.assumptions]


def loop(body, trips="%n"):
    return f"""mov.u32 %i, 0; again: {body}
        add.s32 %i, %i, 1; setp.lt.s32 %more, %i, {trips}; @%more bra again;"""


@pytest.mark.parametrize(
    "instruction",
    [
        "cp.async.wait_group 1",
        "cp.async.bulk.wait_group.read 1",
        "wgmma.wait_group.sync.aligned 1",
        "tcgen05.dealloc.cta_group::1.sync.aligned.b32 %n, 32",
        "bar.warp.sync %n",
        "stackrestore.u32 %n",
        "future.wait 1",
    ],
)
def test_an_operand_that_is_only_read_keeps_its_value(instruction):
    kernel = count(loop(f"{instruction}; sqrt.rn.f32 %f, %f;"), args={1: 500})
    assert kernel.per_thread["sf"] == 500


def test_a_wait_is_no_loop_and_one_thread_of_a_warp_is_elected():
    kernel = count("""wait: mbarrier.try_wait.parity.shared.b64 %done, [smem], 0; @!%done bra wait;
        elect.sync _|%chosen, -1; @%chosen sqrt.rn.f32 %f, %f;""")
    assert (total(kernel, "sf"), kernel.loops, kinds(kernel)) == (4, (), [])


def test_a_block_that_could_take_over_others_does_its_own_work():
    kernel = count("""again: sqrt.rn.f32 %f, %f; ld.shared.b128 %answer, [smem];
        clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 %more, %answer;
        @%more bra again;""")
    assert (kernel.per_thread["sf"], kinds(kernel)) == (1, [])


def test_another_block_s_shared_memory_is_not_global():
    kernel = count("mov.u64 %s, smem; mapa.u64 %far, %s, 1; ld.f32 %f, [%far];")
    assert (kernel.per_thread["loc_access"], kernel.per_thread["gl_access"]) == (1, 0)


def test_an_access_to_several_devices_counts_here_too():
    kernel = count("multimem.ld_reduce.add.v4.f32 {%c, %d, %e, %f}, [%p];")
    assert kernel.per_thread["gl_bytes"] == 16


def descriptor(m, n):
    return m >> 4 << 24 | n >> 3 << 17 | 0x10


@pytest.mark.parametrize(
    ("form", "of_type", "depth"),
    [
        ("kind::f16 [%d], %x, %y,", "f16", 16),
        ("kind::tf32 [%d], [%x], %y,", "tf32", 8),
        ("kind::i8 [%d], %x, %y,", "int8", 32),
        ("kind::f8f6f4 [%d], %x, %y,", "fp8", 32),
        ("kind::mxf4nvf4.block_scale.block16 [%d], %x, %y,", "fp4", 64),
        ("sp.kind::f16 [%d], %x, %y, [%zeros],", "f16", 16),
    ],
)
def test_a_product_s_shape_is_read_from_its_descriptor(form, of_type, depth):
    # The lowest bits come from memory.
    kernel = count(f"""ld.shared.u32 %r, [smem]; and.b32 %r, %r, 3;
        or.b32 %shape, %r, {descriptor(64, 256)}; @%first tcgen05.mma.{form} %shape, 0;""")
    flop = 2 * 64 * 256 * depth
    assert (total(kernel, "tensor_flop"), total(kernel, f"tensor_{of_type}")) == (flop, flop)
    assert kinds(kernel) == []


def test_a_product_whose_shape_is_open_is_never_a_silent_zero():
    product = "@%first tcgen05.mma.cta_group::1.kind::f16 [%d], %x, %y, %n, 0;"
    assert total(count(product, args={1: descriptor(64, 8)}), "tensor_flop") == 2 * 64 * 8 * 16
    for kernel in count(product), count(f"ld.global.u32 %n, [%p]; {product}"):
        assert total(kernel, "tensor_flop") == 2 * 128 * 128 * 16
        assert "tensor_shape" in kinds(kernel)
    assert kinds(count("tcgen05.mma.kind::new [%d], %x, %y, 0, 0;")) == ["tensor_shape"]


@pytest.mark.parametrize(
    ("directive", "blocks", "assumed"), [("", 2, ["cluster"]), (".reqnctapercluster 4", 4, [])]
)
def test_one_block_of_a_cluster_issues_its_product(directive, blocks, assumed):
    body = f"""mov.u32 %rank, %cluster_ctarank; setp.eq.and.u32 %leads, %rank, 0, %first;
        @%leads tcgen05.mma.cta_group::2.kind::f16 [%d], %x, %y, {descriptor(256, 128)}, 0;"""
    kernel = count(body, directive, grid=4000)
    assert total(kernel, "tensor_flop") == 4000 // blocks * 2 * 256 * 128 * 16
    assert kinds(kernel) == assumed


def test_a_bulk_copy_s_size_may_be_an_argument():
    kernel = count(
        """mov.u32 %c, %ctaid.x; mad.wide.u32 %from, %c, %n, %p;
        @%first cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes
            [smem], [%from], %n, [smem];""",
        grid=100,
        args={1: 6400},
    )
    assert (total(kernel, "async_copy"), kinds(kernel)) == (100, [])
    traffic = kernel.traffic
    assert traffic.requested_bytes == traffic.sector_bytes == traffic.dram_bytes(1 << 20) == 50


@pytest.mark.parametrize(
    "mask", ["selp.b32 %r, 0, 16, %p1; {} %r;", "{} %p1;"], ids=["size", "predicate"]
)
def test_a_masked_copy_reads_nothing(mask):
    copy = mask.format("cp.async.cg.shared.global [smem], [%p], 16,")
    counts = count(f"setp.ge.u32 %p1, %t, 32; {copy}").per_thread
    assert (counts["gl_bytes"], counts["loc_bytes"]) == (4, 16)


def tiled_product(expected):
    """Of 2048² matrices, in tiles of 128 by 64 elements."""
    loads = f"""shl.b32 %k, %i, 6; mbarrier.arrive.expect_tx.shared.b64 _, [smem], {expected};
        {LOAD} [smem], [%a, {{%k, %row}}], [smem]; {LOAD} [smem], [%b, {{%k, %column}}], [smem];"""
    body = f"""@!%first ret; mov.u32 %x, %ctaid.x; mov.u32 %y, %ctaid.y;
        shl.b32 %row, %x, 7; shl.b32 %column, %y, 7; {loop(loads, 32)}"""
    return count(body, grid=(16, 16))


def test_a_tile_is_as_large_as_its_barrier_expects_and_blocks_share_it():
    kernel = tiled_product(2 * 128 * 64)
    assert total(kernel, "gl_bytes") == 16 * 2 * 2048**2
    assert kernel.traffic.dram_bytes(50 << 20) * kernel.threads == 2 * 2048**2
    assert [each.buffer for each in kernel.traffic.patterns] == ["2", "2+128"]
    (assumption,) = kernel.assumptions
    assert "taken as 8192 bytes" in assumption.message


def test_a_tile_that_nothing_sizes_gets_a_stated_default():
    kernel = tiled_product("%n")
    assert total(kernel, "gl_bytes") == 256 * 64 * DEFAULT_TILE_BYTES
    assert [each.flag for each in kernel.assumptions] == ["--arg 1=VALUE", None]


def test_a_tile_that_a_whole_warp_stores_is_written_once():
    same, own = (count(f"{STORE} [%a, {{0, {row}}}], [smem];") for row in ("64", "%t"))
    assert (total(same, "gl_access"), total(own, "gl_access")) == (4, 128)


@pytest.mark.parametrize("first", [-1, 0, 5, 200])
@pytest.mark.parametrize("last", [0, 96])
@pytest.mark.parametrize("tested", ["%before", "%c"])
def test_a_flattened_nest_is_counted_exactly(first, last, tested):
    """A counter wraps; another moves when it does; a third is set from that one, and counts on."""
    body = f"""mov.u32 %before, %c; setp.eq.s32 %wraps, %c, %n; add.s32 %next, %c, 1;
        selp.b32 %c, 0, %next, %wraps; setp.eq.s32 %new, {tested}, 0;
        @%new add.s32 %tile, %tile, 3; add.s32 %at, %at, 1; @%new mul.lo.s32 %at, %tile, 5;
        add.s32 %sum, %tile, %at; rem.u32 %sum, %sum, 7; setp.eq.s32 %hit, %sum, 2;
        @%hit sqrt.rn.f32 %f, %f;"""
    start = f"mov.u32 %c, {first}; mov.u32 %tile, 1; mov.u32 %at, 4;"
    c, tile, at, hits = first, 1, 4, 0
    for _ in range(1000):
        before, c = c, 0 if c == last else c + 1
        is_new = (before if tested == "%before" else c) == 0
        tile += 3 * is_new
        at = 5 * tile if is_new else at + 1
        hits += (tile + at) % 7 == 2
    kernel = count(start + loop(body, 1000), args={1: last})
    assert (kernel.per_thread["sf"], kinds(kernel)) == (hits, [])
