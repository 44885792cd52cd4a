/* What opprobe and its module for the dynamic loader agree on. */
#ifndef CLIENT_OPPROBE_AUDIT_H
#define CLIENT_OPPROBE_AUDIT_H

#define OP_AUDIT_MODULE "opprobe-audit.so"
/* It names an abstract socket. A loader connects, and waits until opprobe closes the connection. */
#define OP_AUDIT_VARIABLE "OPPROBE_SOCKET"

#endif
