/** Says "stuck", and then waits for ever. */
public class Stuck {
    static synchronized void inner() throws InterruptedException {
        System.out.println("stuck");
        Stuck.class.wait();
    }

    public static void main(String[] arguments) throws InterruptedException {
        inner();
    }
}
