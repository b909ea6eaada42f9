/* Checking an amendment, and making the directives that follow from it. */
#ifndef SV_RECOVERY_AMEND_H
#define SV_RECOVERY_AMEND_H

#include "recovery/directives.h"
#include "store/handle.h"

typedef struct sv_amending {
    sv_amendment amendment;
    const sv_entry *target; /* the commit that training will go on from, or its parent */
    bool by_reset;
    SV_ARRAY(sv_interval) batches; /* of the steps to skip; the owner frees them */
} sv_amending;

/* Checks the amendment, and looks up the batches of the steps to skip. */
sv_status sv_amending_prepare(sv_store *store, sv_amending *amending);
/* The directives of the log entry that follows `head`. The caller owns `*directives` either way. */
sv_status sv_amend(const sv_amending *amending, const sv_entry *head, json_t **directives);

/* Adds a clause to a list in words, which has no NUL at its end. */
void sv_say(sv_buffer *words, const char *format, ...) __attribute__((format(printf, 2, 3)));
void sv_amendment_describe(const sv_amendment *amendment, sv_buffer *words);

#endif
