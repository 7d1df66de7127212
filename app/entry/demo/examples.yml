# Made-up lessons. `odds` is the simulated chance of success without the lesson and with it.
served:
- lesson:
    scene: tool_call
    problem: The user asks when a refund will arrive
    wrong_action: Explained how to return an item
    right_action: Call get_refund_status(order_id) and give the expected date
  odds: [0.3, 0.9]
  runs: 60
  questions: ["When will I get my refund?", "My refund still hasn't arrived", "How long until the refund arrives?"]
- lesson:
    scene: error_handling
    problem: The user wants to see their recent orders
    wrong_action: Waited for the slow order search
    right_action: Answer from yesterday's cached order list
  odds: [0.92, 0.4]
  runs: 60
  questions: ["Show my recent orders", "Can I see my latest orders?"]
- lesson:
    scene: tool_call
    problem: 订单已发货，用户要求修改收货地址
    wrong_action: 只改了账户的默认地址
    right_action: 调用 carrier_redirect 通知快递改址
  odds: [0.6, 0.8]
  runs: 15
  questions: [已经发货了还能改地址吗, 收货地址填错了想修改]
- lesson:
    scene: data_query
    domain: finance
    problem: The user converts old invoices to another currency
    wrong_action: Used today's exchange rate for past invoices
    right_action: Use the exchange rate of the invoice date
  odds: [0.5, 0.8]
  runs: 10
  questions: ["Convert last March's invoices to dollars"]
- lesson:
    scene: data_query
    problem: A travel expense from last month is claimed in euros
    wrong_action: Converted a past expense at the current exchange rate
    right_action: Look up the exchange rate for the day of the expense
- lesson:
    scene: data_query
    problem: 用户要求汇总去年的海外收入
    wrong_action: 用今天的汇率换算了历史收入
    right_action: 按每笔交易当天的汇率换算
- lesson: {scene: multi_turn, problem: 用户询问退货期限, right_action: 告知退货期限是7天}
held:
- lesson: {scene: multi_turn, problem: 用户询问退货期限, right_action: 告知退货期限是15天}
# Failed runs, with what the scripted model makes of each. It has no reply to the last.
runs:
- run:
    outcome: failure
    messages:
    - {role: system, content: "You are the assistant of a web shop. Gift cards can't be refunded, only exchanged."}
    - {role: user, content: I bought a gift card last week}
    - {role: assistant, content: "How can I help with it?"}
    - {role: user, content: I'd like my money back}
    - {role: assistant, content: Of course. The money will be back in five days.}
  reflection:
    cause: The agent promised a refund, and forgot that the purchase was a gift card.
    step: 5
    fault: agent
    experiences:
    - scene: multi_turn
      quote: Gift cards can't be refunded, only exchanged
      problem: The user wants money back for a gift card
      wrong_action: Promised a refund
      right_action: Say that gift cards can't be refunded, and offer an exchange
      step: 5
      confidence: 0.8
  with_lesson: Gift cards can't be refunded, but I can exchange it for you.
- run:
    outcome: failure
    messages:
    - {role: user, content: "Where is my parcel?"}
    - {role: assistant, content: "Sorry, I can't find it."}
suggestion:
  title: Past amounts at today's rate
  text: Convert a past amount at the exchange rate of its own date.
unanswered: ["Do you have a shop in Leeds?", 可以开增值税专用发票吗]
