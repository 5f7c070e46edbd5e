"""The entries, in the page's order. Each is a function of a Studio, and its docstring is its title and text."""

from gallery.entries import (
    autoencoders,
    boltzmann,
    classical,
    convolutions,
    derivatives,
    embeddings,
    few_labels,
    networks,
    sequences,
)

ENTRIES = {
    entry.__name__: entry
    for entry in [
        classical.threshold_units,
        classical.perceptron,
        classical.regressions,
        classical.naive_bayes,
        networks.mlp,
        networks.regression,
        networks.multilabel,
        networks.weights,
        few_labels.regularisation,
        autoencoders.autoencoder,
        autoencoders.deep_autoencoder,
        autoencoders.sparse_autoencoder,
        autoencoders.contractive_autoencoder,
        autoencoders.vae,
        boltzmann.dbn,
        boltzmann.dbm,
        convolutions.convnet,
        convolutions.conv_autoencoder,
        convolutions.conv_rbm,
        few_labels.semi_supervised,
        few_labels.clusters,
        embeddings.siamese,
        embeddings.word2vec,
        sequences.transformer,
        sequences.char_lstm,
        sequences.row_gru,
        sequences.forecaster,
        derivatives.oscillator,
        derivatives.score_matching,
    ]
}
