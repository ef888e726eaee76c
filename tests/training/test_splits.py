import pytest

from textcrf_torch.training.splits import split_validation


def test_the_split_is_a_partition_of_the_requested_size():
    for count in range(60):
        for fraction in (0, 0.12, 0.5, 0.9):
            training, validation = split_validation(range(count), fraction)
            assert sorted(training + validation) == list(range(count))
            assert abs(len(validation) - fraction * count) <= 1 and (training or not count)


def test_a_percentage_is_refused():
    with pytest.raises(ValueError, match="validation=20"):
        split_validation(range(10), 20)
