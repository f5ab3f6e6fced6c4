"""Moving the tests' arrays to a GPU and back."""


def cuda(array, device="cuda:0"):
    import torch

    return torch.tensor(array).to(device)


def home(tensor, device="cuda:0"):
    """A result that must be on that device."""
    assert str(tensor.device) == device
    return tensor.cpu().numpy()
