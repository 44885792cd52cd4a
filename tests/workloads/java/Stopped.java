/** Stops below a deoptimised frame, a compiled one with an inlined method, and interpreted ones. */
public class Stopped {
    static class Base { int value() { return 1; } }
    static class Derived extends Base { int value() { return 2; } }
    static Base base = new Base();

    static native int stop();

    static int interpreted(boolean isLast) throws Exception {
        if (!isLast) return 0;
        Class.forName("Stopped$Derived");
        return stop();
    }

    static int deoptimised(boolean isLast) throws Exception {
        int value = base.value();
        return interpreted(isLast) + value;
    }

    static int größe(boolean isLast) throws Exception {
        return deoptimised(isLast) + 1;
    }

    static int compiled(boolean isLast, String[] unused) throws Exception {
        return größe(isLast) + 1;
    }

    static void run() throws Exception {
        for (int i = 0; i < 20000; i++) compiled(false, null);
        compiled(true, null);
    }
}
