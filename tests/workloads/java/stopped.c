/* Runs Stopped.java on the process's first thread, which is the one that save_process looks at. */
#include <jni.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A replay has no unwind tables, so this calls the kernel itself, from a frame with a pointer. */
static jint stop(void)
{
    long result = SYS_kill;
#ifdef __x86_64__
    __asm__ volatile("syscall" : "+a"(result) : "D"(getpid()), "S"(SIGSTOP) : "rcx", "r11");
#endif
    return (jint)result;
}

int main(void)
{
    JavaVMOption options[] = {{.optionString = "-Xbatch"},
                              {.optionString = "-XX:-TieredCompilation"},
                              {.optionString = "-XX:CompileCommand=quiet"},
                              {.optionString = "-XX:CompileCommand=exclude,Stopped::run"},
                              {.optionString = "-XX:CompileCommand=exclude,Stopped::interpreted"},
                              {.optionString = "-XX:CompileCommand=dontinline,Stopped::deopt*"},
                              {.optionString = "-Djava.class.path=."}};
    JavaVMInitArgs arguments = {JNI_VERSION_1_8, sizeof options / sizeof *options, options, 0};
    JavaVM *vm;
    JNIEnv *java;
    if (JNI_CreateJavaVM(&vm, (void **)&java, &arguments))
        return 1;
    jclass class = (*java)->FindClass(java, "Stopped");
    (*java)->RegisterNatives(java, class, &(JNINativeMethod){"stop", "()I", (void *)stop}, 1);
    (*java)->CallStaticVoidMethod(java, class,
                                  (*java)->GetStaticMethodID(java, class, "run", "()V"));
    return 0;
}
