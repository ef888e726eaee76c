"""Message passing against its formula in plain torch."""

import pytest
import torch
import torch.nn.functional as F

from tests.ops.helpers import assert_rows_close, fill_padding_with_nan, make_valid_mask
from textcrf_torch.nn.graph_network import EDGE_FEATURE_COUNT, EdgeConv, GraphNetwork
from textcrf_torch.structures import Graph


@pytest.mark.parametrize(("count", "k", "width"), [(1, 1, 16), (99, 3, 48), (9, 10, 7)])
@pytest.mark.parametrize("scores", [False, True])
def test_messages(to_device, randn, count, k, width, scores):
    layer = EdgeConv(21, width, scores).eval()
    valid = make_valid_mask(count)
    state, edges = randn(count, 21), randn(count, k, EDGE_FEATURE_COUNT)
    neighbors = valid.nonzero()[torch.randint(int(valid.sum()), (count, k)), 0]
    target, source = F.linear(state, layer.nodes.weight, layer.nodes.bias).chunk(2, 1)
    messages = (target[:, None] + source[neighbors] + edges @ layer.edge.weight.T).relu()
    expected = messages @ layer.readout.weight[0] if scores else messages.mean(1)
    state, edges = fill_padding_with_nan(to_device, valid, state, edges)
    if k == 10:
        edges = edges.movedim(2, 0).contiguous().movedim(0, 2)
    assert_rows_close(
        layer.to(state.device)(state, Graph(to_device(neighbors)), edges, to_device(valid)), expected, valid, scores
    )


@pytest.mark.parametrize("scores", [False, True])
def test_operator_matches_the_torch_geometric_layer(randn, scores):
    layer = EdgeConv(21, 16, scores)
    valid = torch.ones(30, dtype=torch.bool)
    inputs = randn(30, 21), Graph(torch.randint(30, (30, 4))), randn(30, 4, EDGE_FEATURE_COUNT), valid
    results = []
    for is_training in (True, False):
        with torch.enable_grad():
            output = layer.train(is_training)(*inputs)
            results.append((output, torch.autograd.grad(output.square().sum(), list(layer.parameters()))))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def make_network_inputs(randn, count):
    graph = Graph(torch.randint(count, (count, 3)))
    return randn(count, 21), graph, randn(count, 3, EDGE_FEATURE_COUNT), torch.ones(count, dtype=torch.bool)


@pytest.mark.parametrize(("count", "width", "num_layers"), [(1, 16, 1), (60, 48, 3), (9, 20, 2), (5, 16, 0)])
def test_fused_graph_network_matches_its_layers(randn, count, width, num_layers):
    network = GraphNetwork(21, width, 16, num_layers)
    inputs = make_network_inputs(randn, count)
    with torch.enable_grad():
        expected = network(*inputs)
    assert expected.requires_grad
    torch.testing.assert_close(network(*inputs), expected, atol=1e-5, rtol=0)


def test_forward_hooks_fire_on_every_submodule(to_device, randn):
    features, graph, edge_features, valid = make_network_inputs(randn, 9)
    inputs = to_device(features), Graph(to_device(graph.neighbours)), to_device(edge_features), to_device(valid)
    network = GraphNetwork(21, 16, 16, 1).eval().to(inputs[0].device)
    expected = network(*inputs)
    modules = [module for module in network.modules() if not isinstance(module, torch.nn.ModuleList)]
    called = []
    for module in modules:
        with module.register_forward_hook(lambda module, *_: called.append(module)):
            torch.testing.assert_close(network(*inputs), expected, atol=0.01, rtol=0)
    assert called == modules and len(modules) == 8
