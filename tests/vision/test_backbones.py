import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from torch import nn

from rsic.errors import InputError
from rsic.store import open_store
from rsic.vision.backbones import BackboneRequest
from rsic.vision.extractor import Extractor, fold_batch_norm

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
HALVES = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)


def with_lively_weights(network):
    """Fresh batch norms are the identity, and some fresh networks forget their input: either would hide a fault."""
    torch.manual_seed(0)
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight)
        if isinstance(module, nn.BatchNorm2d):
            for tensor in (module.weight, module.running_var):
                nn.init.uniform_(tensor, 0.5, 1.5)
            for tensor in (module.bias, module.running_mean):
                nn.init.normal_(tensor, std=0.1)
    return network.eval()


def assert_features(tmp_path, name, weights, plain, side, statistics, size):
    store = open_store(tmp_path / "store")
    backbone = BackboneRequest.named(name, str(weights)).fetch(store)
    pixels = np.random.default_rng(0).integers(0, 256, (5, side, side, 3), np.uint8)
    ours = Extractor(backbone, {"backbone": store.read(backbone.weights_file)}, ["pooled"], torch.device("cpu"))(
        pixels
    )["pooled"]
    with torch.no_grad():
        expected = plain(torchvision.transforms.Normalize(*statistics)(torch.tensor(pixels).permute(0, 3, 1, 2) / 255))
    assert (backbone.side, backbone.feature_size, ours.shape) == (side, size, (5, size))
    np.testing.assert_allclose(ours, expected, atol=1e-4 * expected.abs().max().item())


@pytest.mark.parametrize(("name", "size"), [("alexnet", 256), pytest.param("vgg16", 512, marks=pytest.mark.soak)])
def test_torchvision_networks_are_cut_after_their_convolutions(tmp_path, name, size):
    network = with_lively_weights(torchvision.models.get_model(name))
    network.classifier = nn.Sequential(nn.Linear(2, 2))
    torch.save(network.state_dict(), tmp_path / "w.pth")
    assert_features(tmp_path, name, tmp_path / "w.pth", lambda x: network.features(x).mean((2, 3)), 224, IMAGENET, size)


def test_googlenet_from_a_file_transforms_its_input(tmp_path):
    network = with_lively_weights(torchvision.models.googlenet(transform_input=False, init_weights=False))
    torch.save(network.state_dict(), tmp_path / "w.pth")
    network.fc = nn.Identity()
    assert_features(tmp_path, "googlenet", tmp_path / "w.pth", network, 224, HALVES, 1024)


@pytest.mark.parametrize(
    ("name", "side", "statistics", "size", "plain"),
    [
        ("test_efficientnet", 160, IMAGENET, 256, lambda net, x: net.forward_features(x).mean((2, 3))),
        ("mobilenetv3_small_050", 224, IMAGENET, 288, lambda net, x: net.forward_features(x).mean((2, 3))),
        ("test_vit", 160, HALVES, 64, lambda net, x: net.forward_features(x)[:, 0]),
    ],
    ids=["norms with activations", "a deep head", "a transformer"],
)
def test_timm_networks_bring_their_size_and_normalisation(tmp_path, name, side, statistics, size, plain):
    network = with_lively_weights(timm.create_model(name))
    safetensors.torch.save_file(network.state_dict(), path := tmp_path / "w.safetensors")
    assert_features(tmp_path, name, path, lambda x: plain(network, x), side, statistics, size)


def test_pretrained_resnet18_equals_timms(tmp_path):
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    assert_features(tmp_path, "resnet18", "pretrained", network, 224, IMAGENET, 512)


def test_a_backbone_from_the_hub_is_rebuilt_without_it(tmp_path, monkeypatch):
    store, pixels = open_store(tmp_path), np.random.default_rng(0).integers(0, 256, (1, 224, 224, 3), np.uint8)
    both = [
        BackboneRequest.named(name, "pretrained").fetch(store) for name in ("hf-hub:timm/resnet18.a1_in1k", "resnet18")
    ]
    monkeypatch.setattr("timm.models._hub.hf_hub_download", None)
    found = [
        Extractor(each, {"backbone": store.read(each.weights_file)}, ["pooled"], torch.device("cpu"))(pixels)
        for each in both
    ]
    np.testing.assert_array_equal(found[0]["pooled"], found[1]["pooled"])


class SharedConvolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)

    def forward(self, images):
        return (shared := self.convolution(images)) + self.norm(shared)


@pytest.mark.parametrize(("build", "norms_left"), [(torchvision.models.resnet18, 0), (SharedConvolution, 1)])
def test_batch_norm_is_folded_only_where_that_changes_nothing(build, norms_left):
    network, probe, images = with_lively_weights(build()), torch.randn(1, 3, 32, 32), torch.randn(2, 3, 32, 32)
    folded = fold_batch_norm(network, lambda candidate: candidate(probe))
    assert sum(isinstance(module, nn.BatchNorm2d) for module in folded.modules()) == norms_left
    torch.testing.assert_close(folded(images), network(images), atol=1e-3, rtol=1e-3)


def test_weights_that_cannot_be_downloaded_are_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torchvision.models.AlexNet_Weights.IMAGENET1K_V1.value, "url", "http://127.0.0.1:9/w.pth")
    with pytest.raises(InputError, match="pretrained weights of alexnet cannot be downloaded"):
        BackboneRequest.named("alexnet", "pretrained").fetch(open_store(tmp_path))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: timm.create_model("resnet34").state_dict(), "does not fit resnet18: 0 tensors missing"),
        (lambda: timm.create_model("resnet18", in_chans=13).state_dict(), r"is \[64, 13, 7, 7\] there and \[64, 3,"),
        (dict, "does not fit resnet18"),
        (lambda: nn.Linear(1, 1), "does not hold weights"),
    ],
    ids=["deeper", "more bands", "empty", "pickled code"],
)
def test_a_file_of_other_weights_is_an_error(tmp_path, content, message):
    torch.save(content(), tmp_path / "w.pth")
    with pytest.raises(InputError, match=message):
        BackboneRequest.named("resnet18", str(tmp_path / "w.pth")).fetch(open_store(tmp_path))
