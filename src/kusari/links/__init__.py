"""Layers: `Link`s that own the parameters of a function."""

from kusari.links.connection.attention import *
from kusari.links.connection.convolution import *
from kusari.links.connection.convolution_blocks import *
from kusari.links.connection.convolution_variants import *
from kusari.links.connection.dense import *
from kusari.links.connection.dense_variants import *
from kusari.links.connection.elementwise import *
from kusari.links.connection.embedding import *
from kusari.links.connection.parameter import *
from kusari.links.loss.classifier import *
from kusari.links.loss.crf import *
from kusari.links.loss.vocabulary import *
from kusari.links.normalization.batch import *
from kusari.links.normalization.batch_variants import *
from kusari.links.normalization.layer import *
from kusari.links.normalization.per_example import *
from kusari.links.pickable import *
from kusari.links.rnn.gru import *
from kusari.links.rnn.lstm import *
from kusari.links.rnn.n_step import *
from kusari.links.rnn.tree import *

# The union of the modules' own lists.
__all__ = sorted(name for name, value in vars().items() if callable(value) and name[0] != "_")
