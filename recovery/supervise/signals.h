/* Counting SIGTERM and SIGUSR1, for as long as any watch is open. */
#ifndef SV_RECOVERY_SUPERVISE_SIGNALS_H
#define SV_RECOVERY_SUPERVISE_SIGNALS_H

void sv_signals_catch(void);
void sv_signals_release(void);
unsigned sv_signals_count(void);

#endif
