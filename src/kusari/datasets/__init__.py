"""Ready-made data sets: combinations, splits, files, and public collections."""

from kusari.datasets.audio import log_mel, read_wav
from kusari.datasets.augmentation import random_color, random_crop, random_flip, random_resized_crop
from kusari.datasets.cifar import get_cifar10, get_cifar100
from kusari.datasets.containers import (
    ConcatenatedDataset,
    DictDataset,
    TransformDataset,
    TupleDataset,
)
from kusari.datasets.idx import read_idx
from kusari.datasets.image_dataset import (
    ImageDataset,
    LabeledImageDataset,
    LabeledZippedImageDataset,
    MultiZippedImageDataset,
    ZippedImageDataset,
)
from kusari.datasets.image_folder import ImageFolderDataset
from kusari.datasets.mnist import (
    get_fashion_mnist,
    get_fashion_mnist_labels,
    get_kuzushiji_mnist,
    get_kuzushiji_mnist_labels,
    get_mnist,
)
from kusari.datasets.pickle_dataset import (
    PickleDataset,
    PickleDatasetWriter,
    open_pickle_dataset,
    open_pickle_dataset_writer,
)
from kusari.datasets.ptb import get_ptb_words, get_ptb_words_vocabulary
from kusari.datasets.sub_dataset import (
    SubDataset,
    get_cross_validation_datasets,
    get_cross_validation_datasets_random,
    split_dataset,
    split_dataset_n,
    split_dataset_n_random,
    split_dataset_random,
)
from kusari.datasets.svhn import get_svhn
from kusari.datasets.text_dataset import TextDataset
from kusari.utils.files import DamagedFileError

__all__ = [
    "ConcatenatedDataset",
    "DamagedFileError",
    "DictDataset",
    "ImageDataset",
    "ImageFolderDataset",
    "LabeledImageDataset",
    "LabeledZippedImageDataset",
    "MultiZippedImageDataset",
    "PickleDataset",
    "PickleDatasetWriter",
    "SubDataset",
    "TextDataset",
    "TransformDataset",
    "TupleDataset",
    "ZippedImageDataset",
    "get_cifar10",
    "get_cifar100",
    "get_cross_validation_datasets",
    "get_cross_validation_datasets_random",
    "get_fashion_mnist",
    "get_fashion_mnist_labels",
    "get_kuzushiji_mnist",
    "get_kuzushiji_mnist_labels",
    "get_mnist",
    "get_ptb_words",
    "get_ptb_words_vocabulary",
    "get_svhn",
    "log_mel",
    "open_pickle_dataset",
    "open_pickle_dataset_writer",
    "random_color",
    "random_crop",
    "random_flip",
    "random_resized_crop",
    "read_idx",
    "read_wav",
    "split_dataset",
    "split_dataset_n",
    "split_dataset_n_random",
    "split_dataset_random",
]
