module Shop
  class Größe
    def self.stop
      Process.kill(:STOP, Process.pid)
    end

    def 计算
      "text" =~ /x/
      [1].each_entry do
        Größe.stop
      end
    end
  end
end

eval("def far\n#{"  @x = 1\n" * 120}  Shop::Größe.new.计算\nend", binding, "a file with a name that is too long to be embedded.rb", 1)
far
