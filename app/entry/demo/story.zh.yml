# `story.py` says what each field means. `story.en.yml` tells the same story.
workspace: demo-zh
names: {customer: 店铺客服, staff: 员工助手, lead: 客服主管}
prompts:
  customer: 你是一家茶叶茶具网店的客服。回答要亲切、简短。
  staff: 你是一家茶叶茶具网店的员工助手。回答要简短、准确。
tools:
  track_order: 查询订单的物流。
  edit_order: 修改尚未发货的订单里的商品。
  get_refund_status: 查询订单的退款进度。

phrases:
  unknown: 抱歉，这个我还不知道。演示里的模型只会照脚本回答，不过您可以把答案教给它。
  sorry: 不好意思，刚才说错了，谢谢您提醒。
  welcome: 不客气，祝您喝茶愉快！
  following: 我按学到的来：{}
  asked: 有人问：{}
  answered: 回答了：{}
  cause: 机器人的回答被纠正了。
  agrees: 与已知的正确说法没有出入。
  differs: 没有给出已知的正确说法。

topics:
  shipping:
    item: {kind: fact, text: 订单满 99 元包邮。}
    wrong: 运费以结算页面显示的为准。
    right: 满 99 元就包邮，不满的话结算时会显示运费。
  new_shipping:
    item: {kind: fact, text: 订单满 129 元包邮。}
    wrong: 运费以结算页面显示的为准。
  returns:
    item: {kind: fact, text: 未拆封的茶叶和未使用的茶具，签收后 15 天内可以退货。}
    wrong: 抱歉，本店商品不支持退货。
    right: 可以的。茶叶没拆封、茶具没用过，签收后 15 天内都能退。
  hours:
    item: {kind: fact, text: 人工客服每天 9 点到 21 点在线。}
    wrong: 人工客服全天都在线。
    right: 人工客服每天 9 点到 21 点在线，这段时间随时可以找我们。
  broken:
    item:
      scene: error_handling
      problem: 杯子或壶在运输途中摔碎、开裂
      wrong_action: 坚持要先寄回碎片才肯赔
      right_action: 先道歉，要一张破损照片，然后免费补发
      triggers: [杯子收到就是碎的, 壶身上有一道裂纹]
    wrong: 麻烦您先寄回来，我们检查后再处理。
    right: 实在抱歉！麻烦您拍张照片，我们马上免费补发，坏的不用寄回。
  xinjiang:
    item: {kind: fact, text: 本店可以发货到新疆。}
    wrong: 抱歉，新疆暂时不在配送范围内。
    right: 新疆可以发的，下单时直接选地址就行。
    cause: 机器人说新疆不配送，顾客说可以发货。
  gift_cards:
    item: {kind: fact, text: 礼品卡长期有效，不会过期。}
    wrong: 礼品卡的有效期是 12 个月。
    right: 礼品卡长期有效，您什么时候用都可以。
    cause: 机器人说礼品卡有期限，顾客说不会过期。
  wholesale:
    item: {kind: fact, text: 批发的起订量是 10 斤。}
    wrong: 批发 50 斤起订。
    right: 批发 10 斤起订。
    cause: 机器人不知道批发的起订量，随口猜了一个。
  dishwasher:
    item:
      kind: example
      question: 紫砂壶能放洗碗机里洗吗？
      answer: 不建议哦。紫砂会吸附洗涤剂的味道，用热水冲净，开盖晾干就好。
    wrong: 可以的，本店茶具都能用洗碗机清洗。
  green_tea:
    item:
      kind: example
      question: 我泡的绿茶怎么发苦？
      answer: 多半是水太烫了。水晾到 80 度左右再泡，别盖盖子闷，就不容易苦。
    wrong: 多半是水太烫了。水晾到 80 度左右再泡，别盖盖子闷，就不容易苦。
  matcha:
    item: {kind: fact, text: 抹茶开封后要冷藏，可以保存 4 周。}
    wrong: 抹茶常温放几年都没问题。
  edit:
    item:
      scene: tool_call
      problem: 顾客想在还没发货的订单里增加、去掉或更换商品
      wrong_action: 让顾客取消订单再重新下单
      right_action: 用 edit_order 直接修改订单，并告诉顾客改好后的内容
      tool: edit_order
      triggers: [订单里能去掉一件商品吗？, 下完单还能再加一件吗？]
    wrong: 订单提交后就改不了了，麻烦您取消后重新下单。
    cause: 机器人明明有修改订单的工具，却让顾客取消重拍。

days:
  - - {do: write, topic: shipping}
    - {do: write, topic: returns}
    - {do: write, topic: hours}
    - {do: write, topic: broken}
    - turns: [{say: 你们家包邮吗？, about: shipping, liked: true}]
    - turns:
        - {say: 平时只喝咖啡，想试试茶，从哪款入门好？, reply: 推荐滇红，味道醇厚带甜，怎么泡都不容易出错。}
        - {say: 有小份的可以先尝尝吗？, reply: 有的，每款茶都有试喝装，大约能泡五次。, liked: true}

  - - turns:
        - say: 我的订单 1042 到哪儿了？
          tool: {name: track_order, order: "1042", result: {状态: 运输中, 预计送达: 明天}}
          reply: 订单 1042 已经在路上了，预计明天送到。
    - turns:
        - {say: 新疆能发货吗？, about: xinjiang}
        - {say: 明明可以发新疆啊，下单页面都能选。, corrects: xinjiang}
    - turns: [{say: 晚上想喝点不影响睡觉的，有推荐吗？, reply: 可以试试大麦茶或菊花茶，都不含咖啡因。, liked: true}]

  - - who: staff
      turns:
        - {say: 有家茶馆来问批发，咱们起订量是多少？, about: wholesale}
        - {say: 不对，批发的起订量是 10 斤。, corrects: wholesale, reply: 收到，是 10 斤起订，谢谢纠正。}
    - turns: [{say: 茶叶还没拆封，可以退吗？, about: returns}]
    - turns: [{say: 支持哪些付款方式？, reply: 微信、支付宝和银行卡都可以。}]

  - - turns:
        - say: 订单 1057 里的茶漏不想要了，能去掉吗？
          about: edit
          tool: {name: edit_order, order: "1057", result: {已去掉: 茶漏}}
          reply: 改好了，订单 1057 里的茶漏已经去掉。
        - {say: 不对吧，你们短信里说发货前都可以改订单。, corrects: edit}
    - turns: [{say: 我泡的绿茶怎么发苦？, about: green_tea, liked: true}]
    - {do: confirm}
    - who: staff
      turns: [{say: 餐厅要拿多少货才能按批发价算？, about: wholesale, liked: true}]

  - - turns: [{say: 有个杯子收到就是碎的。, about: broken, liked: true}]
    - turns: [{say: 紫砂壶能放洗碗机里洗吗？, about: dishwasher}]
    - {do: teach, topic: dishwasher}
    - turns: [{say: 送人的，能配礼盒吗？, reply: 可以的，结算时勾选礼盒包装，还能附一张贺卡。}]

  - - turns:
        - {say: 想给新疆的姐姐寄两罐，能送到吗？, about: xinjiang}
        - {say: 不对啊，春天我才从你们家寄过一单到新疆。, corrects: xinjiang}
    - turns:
        - say: 订单 1063 还能再加一罐茉莉花茶吗？
          about: edit
          tool: {name: edit_order, order: "1063", result: {已添加: 茉莉花茶}}
          reply: 加好了，订单 1063 里多了一罐茉莉花茶。
          liked: true
    - turns: [{say: 人工客服几点上班？, about: hours}]

  - - turns:
        - {say: 礼品卡有效期多久？, about: gift_cards}
        - {say: 可卡背面印的是长期有效啊。, corrects: gift_cards}
    - turns:
        - {say: 散茶平时怎么保存？, reply: 装进密封罐，避光、防潮，别和调料放在一起。}
        - {say: 用玻璃罐装行不行？, reply: 可以，放在柜子里别见光就好。}
        - {say: 好的，谢谢！, reply: 不客气，祝您喝茶愉快！}
    - who: staff
      turns:
        - say: 顾客来电话催订单 1071，出库了没有？
          tool: {name: track_order, order: "1071", result: {状态: 已打包, 出库: 今天下午}}
          reply: 还没有。订单 1071 已经打包，今天下午出库。

  - - turns: [{say: 紫砂壶可以用洗碗机洗吗？, about: dishwasher, liked: true}]
    - turns:
        - say: 订单 1038 已经寄回去了，钱什么时候退？
          tool: {name: get_refund_status, order: "1038", result: {状态: 已退款, 到账天数: 3}}
          reply: 订单 1038 已经退款，3 天内会原路退回您的账户。
          liked: true
    # The bot has the fact and ignores it. Nobody complains, and the store sees it all the same.
    - turns: [{say: 上周买的茶叶未拆封，可以退货吗？, about: returns, slips: true}]
    - turns: [{say: 铁观音能泡几泡？, reply: 一般六七泡，每一泡比上一泡多等几秒。}]

  - - turns:
        - {say: 寄到新疆运费多少？, about: xinjiang}
        - {say: 你们配送说明里写着新疆可以发货的。, corrects: xinjiang}
    - {do: enforce, topic: returns}
    - turns: [{say: 没用过的茶具可以退吗？, about: returns, slips: true, liked: true}]
    - {do: add_case, topic: matcha, words: 抹茶开封后能放多久？}
    - {do: replay}
    - turns: [{say: 登录密码忘了怎么办？, reply: 在登录页点“忘记密码”，用短信验证码就能重设。}]

  - - {do: write, topic: matcha}
    - {do: replay}
    - who: staff
      turns: [{say: 我又忘了，批发最少要订多少？, about: wholesale}]
    - turns: [{say: 买满多少免运费？, about: shipping}]
    - turns: [{say: 有适合冷泡的茶吗？, reply: 白牡丹和茉莉花茶都很合适，加凉水放冰箱，过一夜就能喝。, liked: true}]

  - - turns:
        - {say: 订单里有一件商品想换成大罐的，能改吗？, about: edit, slips: true}
        - {say: 不对，还没发货呢，应该可以直接改的。, corrects: edit}
    - turns: [{say: 抹茶开封后能放多久？, about: matcha, liked: true}]
    - turns:
        - {say: 翻出一张前年的礼品卡，还能用吗？, about: gift_cards}
        - {say: 不是吧，帮助页面上说礼品卡不会过期。, corrects: gift_cards}

  - - turns: [{say: 打开箱子发现茶壶盖裂了。, about: broken}]
    - who: staff
      turns: [{say: 给新到的乌龙茶写一句上新文案。, reply: 新乌龙到了：兰香清雅，七泡仍有余香。, liked: true}]
    - turns:
        - {say: 下个月搬去新疆，以后还能在你们家买吗？, about: xinjiang}
        - {say: 你搞错了，我新疆的朋友每个月都收到你们的茶。, corrects: xinjiang}

  - - turns:
        - {say: 刚才选错茶了，订单里的商品还能换吗？, about: edit, slips: true}
        - {say: 不对，我上个月就改过一次，根本不用取消。, corrects: edit}
    - {do: suggest}
    - turns: [{say: 可以开发票吗？, reply: 可以，下单时填好抬头，签收后会发电子发票。}]
    - turns: [{say: 茶壶买重了，一次没用过，能退回去吗？, about: returns, liked: true}]
    - {do: write, topic: new_shipping}

  - - turns:
        - say: 订单 1096 发货了吗？
          tool: {name: track_order, order: "1096", result: {状态: 派送中}}
          reply: 发了，订单 1096 正在派送，今天就能到。
          liked: true
    - who: staff
      turns: [{say: 有家酒店要 16 斤，能走批发价吗？, about: wholesale, reply: 可以，批发 10 斤起订。}]
    - turns: [{say: 给长辈送礼，选哪款合适？, reply: 推荐品鉴礼盒，六款茶小罐分装，还附冲泡说明。}]
    - turns: [{say: 可以开公司抬头的发票吗？, reply: 抱歉，发票的事我不清楚。, unanswered: true}]
    - turns: [{say: 电子发票在哪里申请？, reply: 抱歉，发票的事我不清楚。, unanswered: true}]
    # Nobody corrects this one. It is the visitor's to put right.
    - turns: [{say: 红茶含咖啡因吗？, reply: 红茶完全不含咖啡因，睡前喝最合适了。}]
