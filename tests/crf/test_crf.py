import itertools
import math

import pytest
import torch

from textcrf_torch.crf import BeliefPropagation, GraphCut, MeanField, energy, graph_cut, merge_directions
from textcrf_torch.ops.segments import segment_sum, sum_fixed_point
from textcrf_torch.structures.geometric import Batch, Data, to_undirected

LAYERS = [MeanField(4), BeliefPropagation(4), BeliefPropagation(4, "max", 0.5)]
each_layer = pytest.mark.parametrize("layer", LAYERS, ids=repr)
each_solver = pytest.mark.parametrize("layer", [*LAYERS, GraphCut()], ids=repr)


def make_field(seed, nodes=6, labels=2, tree=False):
    """A random field in float64, with edges in either orientation. Two-label tables off trees are submodular."""
    torch.manual_seed(seed)
    if tree:
        pairs = [(int(torch.randint(i, ())), i) for i in range(1, nodes)]
    else:
        pairs = [pair for pair in itertools.combinations(range(nodes), 2) if torch.rand(()) < 0.6]
    edges = torch.tensor([p if torch.rand(()) < 0.5 else p[::-1] for p in pairs], dtype=torch.long).view(-1, 2).T
    tables = torch.randn(len(pairs), labels, labels).double()
    if labels == 2 and not tree:
        is_supermodular = tables[:, 0, 0] + tables[:, 1, 1] > tables[:, 0, 1] + tables[:, 1, 0]
        tables[is_supermodular] *= -1
    return torch.randn(nodes, labels).double(), edges, tables


def list_all_energies(unary, edges, tables):
    """The energy of every labeling, with one axis per node."""
    nodes, labels = unary.shape
    unary, edges, tables = unary.tolist(), edges.T.tolist(), tables.tolist()
    energies = [
        math.fsum([u[a] for u, a in zip(unary, x, strict=True)])
        + math.fsum([t[x[i]][x[j]] for (i, j), t in zip(edges, tables, strict=True)])
        for x in itertools.product(range(labels), repeat=nodes)
    ]
    return torch.tensor(energies, dtype=torch.float64).view([labels] * nodes)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("labels", [1, 2, 3])
@pytest.mark.parametrize(("mode", "reduce"), [("sum", torch.logsumexp), ("max", torch.amax)])
def test_belief_propagation_is_exact_on_trees(seed, labels, mode, reduce):
    problem = make_field(seed, labels=labels, tree=True)
    scores = -list_all_energies(*problem)
    exact = torch.stack([reduce(scores.movedim(i, 0).flatten(1), 1).softmax(0) for i in range(6)])
    torch.testing.assert_close(BeliefPropagation(5, mode)(*problem), exact)
    torch.testing.assert_close(BeliefPropagation(80, mode, damping=0.5)(*problem), exact)


@pytest.mark.parametrize("seed", range(3))
def test_mean_field_reaches_a_stationary_point_of_the_free_energy(seed):
    problem = make_field(seed, nodes=4, labels=3)
    logits = MeanField(400)(*problem).log().requires_grad_()
    joint = torch.einsum("a,b,c,d->abcd", *logits.softmax(1))
    (joint * (list_all_energies(*problem) + joint.log())).sum().backward()
    assert logits.grad.abs().max() < 1e-8


def test_default_damping_prevents_oscillation():
    problem = torch.tensor([[0, 2.0], [1, 0]]), torch.tensor([[0], [1]]), 8 * (1 - torch.eye(2))[None]
    assert (MeanField(40, 0)(*problem) - MeanField(41, 0)(*problem)).abs().max() > 0.9
    torch.testing.assert_close(MeanField(40)(*problem), MeanField(41)(*problem))


def test_energy_matches_enumeration():
    problem = make_field(0, nodes=4, labels=3)
    actual = [energy(*problem, torch.tensor(x)) for x in itertools.product(range(3), repeat=4)]
    torch.testing.assert_close(torch.stack(actual), list_all_energies(*problem).flatten())


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("case", ["float64", "float32", "tiny", "huge unary", "huge edge", "forbidden", "ties"])
def test_cut_minimizes_the_energy(seed, case):
    unary, edges, tables = make_field(seed, nodes=1 + seed % 8)
    if case == "float32":
        unary, tables = unary.float(), tables.float()
    elif case == "tiny":
        unary, tables = unary * 1e-20, tables * 1e-20
    elif case == "huge unary":
        unary[0, 0], unary[-1, 1] = 0, 1e12
    elif case == "huge edge":
        tables[:1, 0, 1] = 1e10
    elif case == "forbidden":
        unary[-1, 1] = unary[1:-1][:1, 0] = math.inf
    elif case == "ties":
        unary, tables = unary.round(), (1 - torch.eye(2)).expand_as(tables)
    energies = list_all_energies(unary, edges, tables)
    labels = graph_cut(unary, edges, tables)
    assert energies[tuple(labels)] == energies.min()
    assert torch.equal(GraphCut()(unary, edges, tables), torch.eye(2, dtype=unary.dtype)[labels])


def test_cut_rejects_unsupported_fields():
    unary, edges, tables = make_field(0)
    with pytest.raises(ValueError, match="submodular"):
        graph_cut(unary, edges, -tables)
    with pytest.raises(ValueError, match="2 labels"):
        graph_cut(*make_field(0, labels=3))
    with pytest.raises(ValueError, match="NaN"):
        graph_cut(unary * math.nan, edges, tables)


def test_cut_accepts_tables_that_only_rounding_made_non_submodular():
    unary, edges, tables = make_field(0)
    tables = torch.randn(len(tables), 2, 1) + torch.randn(len(tables), 1, 2)
    energies = list_all_energies(unary, edges, tables)
    assert energies[tuple(graph_cut(unary, edges, tables))] == energies.min()


@each_layer
def test_gradients(layer):
    unary, edges, tables = make_field(1, nodes=4, labels=3)
    assert torch.autograd.gradcheck(lambda u, t: layer(u, edges, t), (unary.requires_grad_(), tables.requires_grad_()))


@each_layer
def test_forbidden_labels_get_no_mass_and_leave_gradients_finite(layer):
    unary, edges, tables = make_field(1, labels=3)
    unary[0, :2] = math.inf
    marginals = layer(unary.requires_grad_(), edges, tables.requires_grad_())
    marginals.square().sum().backward()
    assert marginals[0].tolist() == [0, 0, 1]
    assert unary.grad.isfinite().all() and tables.grad.isfinite().all()


@each_layer
def test_log_marginals_stay_finite_where_marginals_underflow(layer):
    unary, edges, tables = make_field(1, labels=3)
    torch.testing.assert_close(layer(unary, edges, tables, log=True), layer(unary, edges, tables).log())
    unary, tables = unary.float(), tables.float()
    unary[0, 1], unary[1, 0] = 200, math.inf
    log_marginals = layer(unary.requires_grad_(), edges, tables.requires_grad_(), log=True)
    log_marginals[:, 1].sum().backward()
    assert -220 < log_marginals[0, 1] < -180 and log_marginals[1, 0] == -math.inf
    assert unary.grad.isfinite().all() and tables.grad.isfinite().all() and unary.grad[0, 1] < -0.5


@each_solver
def test_shared_table_equals_its_copies(layer):
    unary, edges, tables = make_field(2)
    torch.testing.assert_close(layer(unary, edges, tables[0]), layer(unary, edges, tables[0].expand_as(tables)))


@each_solver
def test_geometric_batch_equals_its_tensors(layer):
    fields = make_field(3), make_field(4, nodes=5)
    graphs = [
        Data(unary=unary, edge_index=torch.cat([e, e.flip(0)], 1), pairwise=torch.cat([t, t.mT]), num_nodes=len(unary))
        for unary, e, t in fields
    ]
    torch.testing.assert_close(layer(Batch.from_data_list(graphs)), torch.cat([layer(*field) for field in fields]))
    potts = 1 - torch.eye(2).double()
    torch.testing.assert_close(layer(graphs[0], pairwise=potts), layer(*fields[0][:2], potts))
    with pytest.raises(ValueError, match="unary and pairwise"):
        layer(Data(edge_index=fields[0][1]))


@each_solver
def test_padding_and_self_loops_have_no_effect(layer):
    unary, edges, tables = make_field(2)
    padded = torch.cat([edges, edges.flip(0), torch.tensor([[0, 0, 3], [0, 0, 3]])], 1)
    extra = torch.cat([tables, 0 * tables, 0 * tables[:2], -tables[:1]])
    assert torch.equal(layer(unary, padded, extra), layer(unary, edges, tables))


@each_solver
def test_a_batch_equals_its_parts(layer):
    a, b = make_field(3), make_field(4)
    batch = torch.cat([a[0], b[0]]), torch.cat([a[1], b[1] + 6], 1), torch.cat([a[2], b[2]])
    torch.testing.assert_close(layer(*batch), torch.cat([layer(*a), layer(*b)]))


@each_solver
@pytest.mark.parametrize("nodes", [0, 1])
def test_graphs_without_edges(layer, nodes):
    unary, edges, tables = make_field(0, nodes)
    expected = (-unary * (1e9 if isinstance(layer, GraphCut) else 1)).softmax(1)
    torch.testing.assert_close(layer(unary, edges, tables), expected)


@each_solver
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_does_not_overflow(layer, dtype):
    unary, edges, tables = make_field(5)
    unary, tables = (unary * 1.5e4).to(dtype), (tables * 1.5e4).to(dtype)
    expected = layer(unary.float(), edges, tables.float())
    assert torch.equal(layer(unary, edges, tables), expected.to(dtype))
    with torch.autocast("cpu", dtype):
        assert torch.equal(layer(unary.float(), edges, tables.float()), expected)


@each_solver
def test_layers_compile(layer):
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=not isinstance(layer, GraphCut))
    torch.testing.assert_close(compiled(*make_field(0)), layer(*make_field(0)))


@each_layer
def test_layers_do_not_synchronize(layer):
    assert layer(*(tensor.to("meta") for tensor in make_field(0))).shape == (6, 2)


@each_solver
def test_malformed_fields_raise(layer):
    unary, edges, tables = make_field(0)
    for problem, message in [
        ((unary[:, 0], edges, tables), "unary must"),
        ((unary, edges.T, tables), "edge_index must"),
        ((unary, edges, tables[1:]), "pairwise must"),
        ((unary.repeat(1, 2), edges, tables), "4 labels"),
        ((unary, edges - 1, tables), "from -1"),
        ((unary[:3], edges, tables), "3 nodes"),
        ((unary, *to_undirected(edges, tables)), "merge_directions"),
    ]:
        with pytest.raises(ValueError, match=message):
            layer(*problem)


@pytest.mark.parametrize("setting", [{"iterations": -1}, {"iterations": 2.5}, {"damping": 1}, {"mode": "min"}])
def test_bad_settings_raise(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        BeliefPropagation(**setting)


def test_merging_directions_keeps_the_energy():
    unary, edges, tables = make_field(6, nodes=4, labels=3)
    merged = merge_directions(torch.cat([edges, edges[:, 1:].flip(0)], 1), torch.cat([tables, tables[1:].mT]))
    assert merged[0].shape == edges.shape
    torch.testing.assert_close(list_all_energies(unary, *merged), list_all_energies(unary, edges, tables))


@pytest.mark.parametrize("add", [segment_sum, sum_fixed_point])
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_segment_sums_and_their_gradients(add, dim):
    torch.manual_seed(0)
    values, index = torch.randn(5, 5, 5).double().requires_grad_(), torch.tensor([3, 0, 3, 1, 3])
    expected = (values.movedim(dim, -1) @ torch.eye(4).double()[index]).movedim(-1, dim)
    torch.testing.assert_close(add(values, index, 4, dim), expected, rtol=0, atol=1e-14)
    assert torch.autograd.gradcheck(lambda v: add(v, index, 4, dim), values, fast_mode=True)
    assert add(torch.zeros(0), index[:0], 2).tolist() == [0, 0]


def test_fixed_point_sum_ignores_order_zeros_and_other_segments():
    torch.manual_seed(0)
    index, order = torch.randint(4, (4000,)), torch.randperm(4000)
    values = torch.randn(4000) * torch.tensor([1e-30, 1, 1e3, 1e30])[index]
    total = sum_fixed_point(values, index, 4)
    torch.testing.assert_close(total, torch.bincount(index, values.double()).float(), rtol=1e-6, atol=0)
    assert torch.equal(sum_fixed_point(values[order], index[order], 4), total)
    assert torch.equal(sum_fixed_point(torch.cat([values, 0 * values]), index.repeat(2), 4), total)
    assert sum_fixed_point(values[index == 1], index[index == 1], 4)[1] == total[1]
    assert sum_fixed_point(values.to("meta"), index.to("meta"), 4).shape == (4,)


def test_fixed_point_sum_keeps_non_finite_terms_in_their_segment():
    total = sum_fixed_point(torch.tensor([-math.inf, 1, math.nan, 1, 3e38]), torch.tensor([0, 0, 1, 1, 2]), 3)
    torch.testing.assert_close(total, torch.tensor([-math.inf, math.nan, 3e38]), equal_nan=True)


@each_solver
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_is_deterministic_and_matches_the_cpu(layer):
    unary, edges, tables = make_field(0, nodes=60)
    problem = unary.float(), edges, tables.float() / 10
    runs = [layer(*(tensor.cuda() for tensor in problem)).cpu() for _ in range(2)]
    assert torch.equal(*runs)
    torch.testing.assert_close(runs[0], layer(*problem))
