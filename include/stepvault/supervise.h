/* Unattended training: a divergence detector, a watch that a job consults at each step, and a
 * supervisor that restarts and rewinds the job. docs/supervisor.md has the rest. */
#ifndef STEPVAULT_SUPERVISE_H
#define STEPVAULT_SUPERVISE_H

#include <stepvault/checkpoint.h>

/* ---- The detector: a pure function of the numbers that it has seen ---- */

typedef struct sv_detector sv_detector;

/* All zeros gives the defaults. */
typedef struct sv_detector_options {
    uint32_t patience; /* steps that a raised loss is given to come back */
    double tolerance;  /* the rise that does not count, as a part of the best loss */
} sv_detector_options;

typedef enum sv_divergence {
    SV_DIVERGENCE_NONE = 0,
    SV_DIVERGENCE_NONFINITE = 1,
    SV_DIVERGENCE_SPIKE = 2, /* one that did not heal */
    SV_DIVERGENCE_DRIFT = 3
} sv_divergence;

typedef struct sv_finding {
    bool skip;   /* do not apply this step's update */
    bool raised; /* the loss is too high, but may yet come back */
    sv_divergence divergence;
    int64_t onset;      /* if raised or diverged: the step at which it seems to have begun */
    double level, best; /* the smoothed loss: now, and at its lowest */
} sv_finding;

/* `options` may be NULL. */
SV_API sv_status sv_detector_new(const sv_detector_options *options, sv_detector **detector);
SV_API void sv_detector_free(sv_detector *detector);
/* Takes the numbers from before the step's update and before clipping. A negative `gradient_norm`
 * means that there is none. */
SV_API sv_finding sv_detector_observe(sv_detector *detector, int64_t step, double loss,
                                      double gradient_norm);
/* For when the loss is meant to change, as with other data. */
SV_API void sv_detector_forget(sv_detector *detector);
/* What it has learnt, to be saved with a checkpoint. Valid until the detector changes. */
SV_API const void *sv_detector_state(const sv_detector *detector, size_t *size);
SV_API sv_status sv_detector_restore(sv_detector *detector, const void *state, size_t size);
/* "none", "non-finite", "spike" or "drift"; NULL if `divergence` is unknown. */
SV_API const char *sv_divergence_name(sv_divergence divergence);

/* ---- The watch: the job's side ---- */

typedef struct sv_watch sv_watch;

/* All zeros gives the defaults. */
typedef struct sv_watch_options {
    /* Copied; NULL for a single process. Not the store's group, which a background save uses. */
    const sv_group *group;
    int64_t save_every; /* asks for a save at each multiple; 0 for none */
    int64_t last_step;  /* asks for a save there; 0 for none */
    bool unguarded;     /* no detector: every update is applied */
    bool keep_signals;  /* leaves the handlers of SIGTERM and SIGUSR1 alone */
    sv_detector_options detector;
    /* As in sv_options. */
    void (*warn)(void *context, const char *message);
    void *context;
} sv_watch_options;

typedef struct sv_reading {
    int64_t step;
    double loss;          /* the mean over the ranks counts */
    double gradient_norm; /* the largest counts; negative if there is none */
    bool no_loss;         /* this rank has none, like an early pipeline stage */
} sv_reading;

/* The same on every rank. */
typedef struct sv_verdict {
    bool diverged; /* exit with a failure and do not save; sv_error_message says why */
    bool update;   /* apply this step's update */
    bool save;     /* then save */
    bool stop;     /* then wait for that save, and exit with 0 */
    sv_finding finding;
} sv_verdict;

/* Every rank opens one, for the store at `location`. `options` may be NULL. */
SV_API sv_status sv_watch_open(const char *location, const sv_watch_options *options,
                               sv_watch **watch);
/* Call it once the last save has ended, since SIGTERM is fatal again afterwards. */
SV_API void sv_watch_close(sv_watch *watch);
/* Collective, between the backward pass and the update. Beats the heart, and has all ranks agree on
 * the detector, signals and switches. It waits for storage only to report a divergence. */
SV_API sv_status sv_watch_step(sv_watch *watch, const sv_reading *reading, sv_verdict *verdict);
/* Only beats the heart, during long work between steps. Rank 0's counts. */
SV_API void sv_watch_beat(sv_watch *watch);
/* Borrowed. */
SV_API sv_detector *sv_watch_detector(sv_watch *watch);
/* These carry the detector's state in checkpoints. One that lacks it leaves the detector as is. */
SV_API sv_status sv_watch_save(const sv_watch *watch, sv_state *state);
SV_API sv_status sv_watch_resume(sv_watch *watch, const sv_checkpoint *checkpoint);

/* ---- Switches: files in the store that a watch obeys ---- */

typedef enum sv_switch {
    SV_SWITCH_SAVE = 0, /* save and go on; the job removes it */
    SV_SWITCH_STOP = 1, /* save and exit; the job removes it */
    SV_SWITCH_KILL = 2  /* save and exit; it stays, and no supervisor starts the job */
} sv_switch;

SV_API sv_status sv_switch_set(sv_store *store, sv_switch which, bool on);

/* ---- The supervisor ---- */

/* Start from sv_supervisor_defaults. */
typedef struct sv_supervisor_options {
    const char *const *command; /* ends with NULL; "{ranks}" in a word is replaced */
    const uint32_t *ranks;      /* the first, and those to fall back on */
    size_t rank_count;
    uint32_t shrink_after;  /* falls back after this many fruitless attempts in a row */
    uint32_t max_restarts;  /* after crashes and hangs */
    uint32_t max_fruitless; /* restarts in a row after attempts that committed nothing */
    uint32_t max_rewinds;
    double hang_timeout_s;  /* between heartbeats */
    double start_timeout_s; /* until the first; 0 waits for ever on a job that never had one */
    double grace_s;         /* between SIGTERM and SIGKILL */
    double backoff_s;       /* the first pause; it doubles with each fruitless attempt */
    bool fresh;             /* earlier attempts do not count */
    /* Hears each event. May be NULL. */
    void (*say)(void *context, const char *message);
    /* Polled; may be NULL. At 1 the job saves and exits, and from 2 on it is ended. */
    uint32_t (*stop_requests)(void *context);
    void *context;
} sv_supervisor_options;

SV_API sv_supervisor_options sv_supervisor_defaults(void);
/* Runs the command until it has finished or was stopped on request, which are SV_OK, or until a
 * bound is reached. It signals only the processes that it started, and their descendants. */
SV_API sv_status sv_supervise(sv_store *store, const sv_supervisor_options *options);

/* Daly's best time between saves, given what one costs and the mean time between failures. */
SV_API double sv_save_interval_s(double save_cost_s, double failure_interval_s);

#endif
