/* Judging a run by its loss and gradient norm. Only correctly rounded arithmetic is used, so that
 * ranks on different machines come to the same finding. */
#include <math.h>
#include <stepvault/supervise.h>
#include <string.h>

#include "format/memory.h"

enum {
    STATE_VERSION = 1,
    LONG_WINDOW = 64,
    SHORT_WINDOW = 32,
    MOST_SKIPS_IN_A_ROW = 8, /* a spike that lies in the weights needs updates to heal */
    MOST_NONFINITE_IN_A_ROW = 8,
    QUIET_STEPS = 8, /* outliers that are closer than this belong to one spike */
    DEFAULT_PATIENCE = 64
};
#define DEFAULT_TOLERANCE 0.05
#define OUTLIER_SIGMAS 6.0
#define RAISED_SIGMAS 1.5
#define PROGRESS_SHARE 0.02
#define NORM_EXCESS 2.0 /* times the usual norm */

typedef struct series {
    double recent[LONG_WINDOW];
    uint64_t count;
    double variance; /* from the differences of neighbours, which a trend hardly touches */
} series;

/* Saved as it is: every field has 8 bytes, and the format is little-endian. */
typedef struct memory {
    uint64_t version;
    series loss, norm;
    double first, best, margin; /* the margin dates from the best level, before any trouble */
    int64_t calm_step;          /* the last at which the level was near the best */
    int64_t spike_start, spike_end, raised_onset, nonfinite_onset;
    uint64_t has_spike, raised_by_spike;
    uint64_t skip_run, raised_run, nonfinite_run, nonfinite_loss_run;
} memory;

struct sv_detector {
    memory seen;
    sv_detector_options options;
};

static int by_value(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double median(const series *s, size_t window) {
    double sorted[LONG_WINDOW];
    size_t count = SV_MIN(s->count, window);
    for (size_t i = 0; i < count; i++)
        sorted[i] = s->recent[(s->count - 1 - i) % LONG_WINDOW];
    qsort(sorted, count, sizeof *sorted, by_value);
    return count > 0 ? sorted[count / 2] : 0;
}

/* Adds `value`, and says whether it is far, and at least `least`, above those before it. */
static bool add_is_outlier(series *s, double value, double level, double least) {
    bool settled = s->count >= SHORT_WINDOW;
    double limit = fmax(OUTLIER_SIGMAS * sqrt(s->variance), least);
    if (s->count > 0) {
        /* Capped, so that one outlier does not hide the next, while many do raise the limit. */
        double change = fmin(fabs(value - s->recent[(s->count - 1) % LONG_WINDOW]),
                             settled && limit > 0 ? limit : 1e100);
        s->variance += (change * change / 2 - s->variance) / (double)SV_MIN(s->count, LONG_WINDOW);
    }
    s->recent[s->count++ % LONG_WINDOW] = value;
    return settled && value > level + limit;
}

/* Near a loss of 0 every wobble is a large part of it, so the way that it has come counts too. */
static double least_rise(const sv_detector *d, double level) {
    return fmax(d->options.tolerance * fabs(level), PROGRESS_SHARE * (d->seen.first - level));
}

static bool is_outlier(sv_detector *d, double loss, double norm) {
    memory *m = &d->seen;
    if (m->loss.count == 0)
        m->first = loss;
    double level = median(&m->loss, SHORT_WINDOW), usual = median(&m->norm, SHORT_WINDOW);
    bool by_loss = add_is_outlier(&m->loss, loss, level, least_rise(d, level));
    bool by_norm = norm >= 0 && add_is_outlier(&m->norm, norm, usual, NORM_EXCESS * usual);
    return by_loss || by_norm;
}

static int64_t before(int64_t step, int64_t distance) {
    return step > distance ? step - distance : 0;
}

static void note_spike(memory *m, int64_t step) {
    if (!m->has_spike || m->spike_end < before(step, QUIET_STEPS))
        m->spike_start = step;
    m->spike_end = step;
    m->has_spike = true;
}

static void begin_raised(memory *m) {
    /* A median follows half a window late. */
    int64_t began = before(m->calm_step, SHORT_WINDOW / 2);
    m->raised_by_spike = m->has_spike && m->spike_end >= before(began, SHORT_WINDOW / 2) &&
                         m->spike_start <= m->calm_step;
    m->raised_onset = m->raised_by_spike ? m->spike_start : before(began, SHORT_WINDOW / 2);
}

static void judge_level(sv_detector *d, int64_t step, sv_finding *finding) {
    memory *m = &d->seen;
    double settled = median(&m->loss, LONG_WINDOW);
    finding->level = median(&m->loss, SHORT_WINDOW);
    if (m->loss.count <= SHORT_WINDOW || settled < m->best) {
        m->best = settled;
        m->margin = fmax(least_rise(d, settled), RAISED_SIGMAS * sqrt(m->loss.variance));
    }
    finding->best = m->best;
    if (finding->level <= m->best + m->margin / 2)
        m->calm_step = step;
    finding->raised = m->loss.count > SHORT_WINDOW && finding->level > m->best + m->margin;
    m->raised_run = finding->raised ? m->raised_run + 1 : 0;
    if (m->raised_run == 1)
        begin_raised(m);
    if (finding->raised)
        finding->onset = m->raised_onset;
    if (m->raised_run >= d->options.patience)
        finding->divergence = m->raised_by_spike ? SV_DIVERGENCE_SPIKE : SV_DIVERGENCE_DRIFT;
}

/* A loss scaler that is finding its scale overflows many gradients, but no loss. */
static sv_finding judge_nonfinite(sv_detector *d, int64_t step, double loss) {
    memory *m = &d->seen;
    note_spike(m, step);
    if (m->nonfinite_run++ == 0)
        m->nonfinite_onset = m->raised_run > 0 ? m->raised_onset : m->spike_start;
    m->nonfinite_loss_run = isfinite(loss) ? 0 : m->nonfinite_loss_run + 1;
    bool lost =
        m->nonfinite_loss_run >= MOST_NONFINITE_IN_A_ROW || m->nonfinite_run >= d->options.patience;
    return (sv_finding){.skip = true,
                        .raised = !isfinite(loss),
                        .divergence = lost ? SV_DIVERGENCE_NONFINITE : SV_DIVERGENCE_NONE,
                        .onset = m->nonfinite_onset,
                        .level = loss,
                        .best = m->best};
}

sv_finding sv_detector_observe(sv_detector *detector, int64_t step, double loss,
                               double gradient_norm) {
    memory *m = &detector->seen;
    if (!isfinite(loss) || !isfinite(gradient_norm))
        return judge_nonfinite(detector, step, loss);
    m->nonfinite_run = m->nonfinite_loss_run = 0;
    bool outlier = is_outlier(detector, loss, gradient_norm);
    m->skip_run = outlier ? m->skip_run + 1 : 0;
    if (outlier)
        note_spike(m, step);
    sv_finding finding = {.skip = outlier && m->skip_run <= MOST_SKIPS_IN_A_ROW};
    judge_level(detector, step, &finding);
    return finding;
}

sv_status sv_detector_new(const sv_detector_options *options, sv_detector **detector) {
    *detector = NULL;
    sv_detector_options chosen = options ? *options : (sv_detector_options){0};
    if (!isfinite(chosen.tolerance) || chosen.tolerance < 0)
        return sv_fail(SV_ERR_INVALID, "the detector's tolerance is %g, and must be above 0",
                       chosen.tolerance);
    chosen.patience = chosen.patience ? chosen.patience : DEFAULT_PATIENCE;
    chosen.tolerance = chosen.tolerance > 0 ? chosen.tolerance : DEFAULT_TOLERANCE;
    *detector = malloc(sizeof **detector);
    if (!*detector)
        return sv_fail_memory();
    (*detector)->options = chosen;
    sv_detector_forget(*detector);
    return SV_OK;
}

void sv_detector_free(sv_detector *detector) {
    free(detector);
}

void sv_detector_forget(sv_detector *detector) {
    detector->seen = (memory){.version = STATE_VERSION};
}

const void *sv_detector_state(const sv_detector *detector, size_t *size) {
    *size = sizeof detector->seen;
    return &detector->seen;
}

static bool is_sound(const series *s) {
    bool finite = isfinite(s->variance) && s->variance >= 0;
    for (size_t i = 0; i < LONG_WINDOW; i++)
        finite = finite && isfinite(s->recent[i]);
    return finite;
}

sv_status sv_detector_restore(sv_detector *detector, const void *state, size_t size) {
    memory saved = {0};
    if (state && size == sizeof saved)
        memcpy(&saved, state, size);
    if (saved.version != STATE_VERSION || !is_sound(&saved.loss) || !is_sound(&saved.norm))
        return sv_fail(SV_ERR_INVALID, "these %zu bytes are not the state of a detector", size);
    detector->seen = saved;
    return SV_OK;
}

const char *sv_divergence_name(sv_divergence divergence) {
    static const char *const names[] = {"none", "non-finite", "spike", "drift"};
    return (size_t)divergence < SV_COUNT_OF(names) ? names[divergence] : NULL;
}
