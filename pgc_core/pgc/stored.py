"""What a state file of format 2 holds for pgc."""

from pgc_core.pgc.state import PgcState
from pgc_core.schema import Entry

ROWS = "memory.rows"


def entries(state: PgcState) -> dict[str, Entry]:
    memory, fit, prior = state.memory, state.fit, state.prior
    return {
        ROWS: Entry(memory, "end"),
        "memory.features": Entry(memory.frames, "features", memory.end),
        "memory.logits": Entry(memory.frames, "logits", memory.end),
        "memory.lengths": Entry(memory.frames, "lengths", memory.end),
        "memory.labels": Entry(memory, "labels", memory.end),
        "memory.keys": Entry(memory, "keys", memory.end),
        "memory.points": Entry(memory, "points", memory.end),
        "gaussians.basis": Entry(fit, "basis"),
        "gaussians.head": Entry(fit, "head_directions"),
        "gaussians.directions": Entry(fit, "directions"),
        "gaussians.intercepts": Entry(fit, "intercepts"),
        "fit.centres": Entry(fit, "centres"),
        "fit.spreads": Entry(fit, "spreads"),
        "fit.deviations": Entry(fit, "deviations"),
        "fit.offsets": Entry(fit, "offsets"),
        "fit.view_weights": Entry(fit, "view_weights"),
        "fit.mixture": Entry(fit, "mixture"),
        "fit.mixture_mean": Entry(fit, "mixture_mean"),
        "fit.intercept": Entry(fit, "intercept"),
        "fit.discounts": Entry(fit, "discounts"),
        "fit.conflict": Entry(fit, "conflict"),
        "fit.correction": Entry(fit, "correction"),
        "fit.signals": Entry(fit, "signals"),
        "fit.surest": Entry(fit, "surest"),
        "fit.scales": Entry(fit, "scales"),
        "fit.bias": Entry(fit, "bias"),
        "fit.diversity": Entry(fit, "diversity"),
        "fit.balance": Entry(fit, "balance"),
        "fit.gaussian_weight": Entry(fit, "gaussian_weight"),
        "fit.trust": Entry(fit, "trust"),
        "examples.contrasts": Entry(fit, "contrasts"),
        "examples.intercepts": Entry(fit, "contrast_intercepts"),
        "examples.floor": Entry(fit, "contrast_floor"),
        "examples.views": Entry(fit, "taught_views"),
        "prior.belief": Entry(prior, "belief"),
        "prior.counts": Entry(prior, "counts"),
        "prior.previous": Entry(prior, "previous"),
        "scene.features": Entry(state.scene, "features", 1),
        "scene.logits": Entry(state.scene, "logits", 1),
        "stream.lengths": Entry(state, "usual_lengths"),
        "stream.turnover": Entry(state, "turnover"),
        "stream.novelty": Entry(state, "novelty"),
        "stream.outliers": Entry(state, "outliers"),
        "stream.unfitted": Entry(state, "unfitted"),
        "stream.untested": Entry(state, "untested"),
        "stream.refit_steps": Entry(state, "refit_steps"),
    }
