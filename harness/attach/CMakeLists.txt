# `ranksan attach`.
