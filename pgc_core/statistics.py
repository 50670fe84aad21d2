"""The sufficient statistics of class Gaussians, N, S and Q."""

from dataclasses import dataclass

from array_api_compat import array_namespace

from pgc_core.arrays import Array, zeros

EMPTY = 1e-20  # stands for the count of a class that has had no frame
ROUNDING = 1000  # epsilons: more than Q/N − μμᵀ can lose by cancelling
SMALLEST_SQUARE = 1e-12  # keeps a covariance of zeros invertible


@dataclass
class Statistics:
    """Sums over frames z with soft labels p. No frame is stored."""

    counts: Array  # N = Σp: (classes,)
    sums: Array  # S = Σpz: (classes, width)
    squares: Array  # Q = Σpzzᵀ: (classes, width, width), or (1, width, width) summed over classes

    @classmethod
    def empty(cls, like: Array, matrices: int) -> "Statistics":
        """Start from a (classes, width) array, with Q for `classes`, 1 (pooled) or 0 matrices."""
        classes, width = like.shape
        return cls(
            zeros(like, classes), zeros(like, classes, width), zeros(like, matrices, width, width)
        )

    def add(self, rows: Array, labels: Array) -> None:
        """Add (n, width) rows by (n, classes) soft labels, whose sums are the rows' weights."""
        xp = array_namespace(rows)
        self.counts += xp.sum(labels, axis=0)
        self.sums += labels.T @ rows
        matrices = self.squares.shape[0]
        weights = xp.sum(labels, axis=1, keepdims=True) if matrices == 1 else labels
        for index in range(matrices):
            self.squares[index, ...] += (rows.T * weights[:, index]) @ rows

    def means(self) -> Array:
        """Return μ = S/N, (classes, width)."""
        return self.sums / (self.counts[:, None] + EMPTY)

    def class_covariance(self, index: int) -> Array:
        """Return Σ = Q/N − μμᵀ of one class, (width, width)."""
        count = self.counts[index] + EMPTY
        mean = self.sums[index, :] / count
        return self.squares[index, ...] / count - mean[:, None] * mean

    def shared_covariance(self) -> Array:
        """Return the N-weighted mean of the class covariances from a pooled Q, (width, width)."""
        xp = array_namespace(self.sums)
        rooted = self.sums / xp.sqrt(self.counts[:, None] + EMPTY)
        covariance = self.squares[0, ...] - rooted.T @ rooted
        covariance /= xp.sum(self.counts) + EMPTY
        return covariance
