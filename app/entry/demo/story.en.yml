# `story.py` says what each field means. `story.zh.yml` tells the same story.
workspace: demo-en
names: {customer: Shop chat, staff: Staff helper, lead: Support lead}
prompts:
  customer: You answer the customers of a small online shop for tea and teaware. Be friendly and brief.
  staff: You help the staff of a small online shop for tea and teaware. Be brief and exact.
tools:
  track_order: Says where an order is.
  edit_order: Changes the items of an order that has not shipped yet.
  get_refund_status: Says how far an order's refund has come.

phrases:
  unknown: Sorry, I don't know that yet. This demo's model follows a script, but you can teach it the answer.
  sorry: Sorry about that, and thank you for telling me.
  welcome: You're welcome! Enjoy your tea.
  following: "I'll go by what I was taught: {}"
  asked: "Someone asks: {}"
  answered: "Answered: {}"
  cause: The bot's answer was corrected.
  agrees: Nothing in it goes against what is known to be right.
  differs: It does not give the answer that is known to be right.

topics:
  shipping:
    item: {kind: fact, text: Shipping is free on orders over $50.}
    wrong: The cost of shipping is shown at checkout.
    right: Shipping is free on orders over $50. Below that, you'll see the cost at checkout.
  new_shipping:
    item: {kind: fact, text: Shipping is free on orders over $60.}
    wrong: The cost of shipping is shown at checkout.
  returns:
    item: {kind: fact, text: Unopened tea and unused teaware can be returned within 30 days.}
    wrong: I'm afraid we don't take returns.
    right: Yes. You can return unopened tea and unused teaware within 30 days.
  hours:
    item: {kind: fact, text: "The support team answers from 9 am to 6 pm, Monday to Saturday."}
    wrong: Our team is there around the clock.
    right: Our team is there from 9 am to 6 pm, Monday to Saturday.
  broken:
    item:
      scene: error_handling
      problem: A customer's teaware arrived broken or cracked
      wrong_action: Asks the customer to send the broken piece back
      right_action: Apologise, ask for a photo and offer a free replacement
      triggers: [My cup arrived broken, The teapot was cracked when I opened the box]
    wrong: Please send it back to us, and we'll take a look.
    right: I'm sorry about that! Send us a photo and we'll ship a replacement for free. There's no need to return it.
  canada:
    item: {kind: fact, text: The shop ships to Canada.}
    wrong: Sorry, we only ship within the United States.
    right: Yes, we ship to Canada. Just choose it at checkout.
    cause: The bot said that the shop ships only within the United States. The customer says that it ships to Canada.
  gift_cards:
    item: {kind: fact, text: Gift cards never expire.}
    wrong: Gift cards are valid for 12 months.
    right: Our gift cards never expire, so take your time.
    cause: The bot gave gift cards a time limit. The customer says that they have none.
  wholesale:
    item: {kind: fact, text: The minimum wholesale order is 5 kg.}
    wrong: Wholesale orders start at 20 kg.
    right: Wholesale orders start at 5 kg.
    cause: The bot did not know the wholesale minimum, and guessed.
  dishwasher:
    item:
      kind: example
      question: Can the clay teapot go in the dishwasher?
      answer: Please don't. Unglazed clay soaks up detergent, so rinse the pot with hot water and let it dry with the lid off.
    wrong: Yes, all our teaware is dishwasher safe.
  green_tea:
    item:
      kind: example
      question: Why does my green tea taste bitter?
      answer: The water is probably too hot. Let it cool to about 175°F, and steep the leaves for only 2 minutes.
    wrong: The water is probably too hot. Let it cool to about 175°F, and steep the leaves for only 2 minutes.
  matcha:
    item: {kind: fact, text: "Once opened, matcha keeps for 4 weeks in the fridge."}
    wrong: Matcha keeps for years in any cupboard.
  edit:
    item:
      scene: tool_call
      problem: A customer wants to add, remove or swap an item in an order that has not shipped
      wrong_action: Tells the customer to cancel the order and start again
      right_action: Change the order with edit_order, and confirm what it holds now
      tool: edit_order
      triggers: ["Can I remove an item from my order?", "Can I add something to my order?"]
    wrong: Orders can't be changed once they are placed. Please cancel yours and order again.
    cause: The bot told the customer to cancel, though it has a tool that changes an order.

days:
  - - {do: write, topic: shipping}
    - {do: write, topic: returns}
    - {do: write, topic: hours}
    - {do: write, topic: broken}
    - turns: [{say: "Do you offer free shipping?", about: shipping, liked: true}]
    - turns:
        - {say: "I usually drink coffee. Which tea should I start with?", reply: "Try our Assam. It's strong and malty, and good with milk."}
        - {say: "Is there a small pack to try first?", reply: "Yes, every tea comes as a sample that makes about five cups.", liked: true}

  - - turns:
        - say: Where is my order 1042?
          tool: {name: track_order, order: "1042", result: {status: in transit, arrives: tomorrow}}
          reply: Order 1042 is on its way, and should reach you tomorrow.
    - turns:
        - {say: "Do you ship to Canada?", about: canada}
        - {say: "But you do ship to Canada. It's in the list at checkout.", corrects: canada}
    - turns: [{say: "Does rooibos have caffeine?", reply: "None at all, so it's a good choice for the evening.", liked: true}]

  - - who: staff
      turns:
        - {say: "A café is asking about wholesale. What's our minimum order?", about: wholesale}
        - {say: "No, the minimum wholesale order is 5 kg.", corrects: wholesale, reply: "Thanks for the correction: 5 kg it is."}
    - turns: [{say: "Can I return a tin that I haven't opened?", about: returns}]
    - turns: [{say: "Which payment methods do you take?", reply: "We take all major cards and PayPal."}]

  - - turns:
        - say: Can I remove the strainer from my order 1057?
          about: edit
          tool: {name: edit_order, order: "1057", result: {removed: strainer}}
          reply: Done. I've taken the strainer off order 1057.
        - {say: "That's wrong. Your confirmation email says an order can be changed until it ships.", corrects: edit}
    - turns: [{say: "Why does my green tea taste bitter?", about: green_tea, liked: true}]
    - {do: confirm}
    - who: staff
      turns: [{say: "How much does a restaurant have to buy to get wholesale prices?", about: wholesale, liked: true}]

  - - turns: [{say: "One of the cups arrived broken.", about: broken, liked: true}]
    - turns: [{say: "Can the clay teapot go in the dishwasher?", about: dishwasher}]
    - {do: teach, topic: dishwasher}
    - turns: [{say: "Can you gift wrap my order?", reply: "Gladly. Tick the gift box at checkout, and you can add a card too."}]

  - - turns:
        - {say: "Could you send a parcel to my sister in Canada?", about: canada}
        - {say: "That's not right. You shipped to Canada for me last spring.", corrects: canada}
    - turns:
        - say: Can I add a tin of jasmine tea to my order 1063?
          about: edit
          tool: {name: edit_order, order: "1063", result: {added: jasmine tea}}
          reply: Done. Order 1063 now has a tin of jasmine tea too.
          liked: true
    - turns: [{say: "When can I reach a real person?", about: hours}]

  - - turns:
        - {say: "How long is a gift card valid?", about: gift_cards}
        - {say: "The card itself says that it never expires.", corrects: gift_cards}
    - turns:
        - {say: "How should I store loose tea?", reply: "In an airtight tin, away from light, heat and spices."}
        - {say: "Is a glass jar all right too?", reply: "Yes, if you keep it in a dark cupboard."}
        - {say: "Great, thanks!", reply: "You're welcome! Enjoy your tea."}
    - who: staff
      turns:
        - say: A customer is on the phone about order 1071. Has it left?
          tool: {name: track_order, order: "1071", result: {status: packed, leaves: this afternoon}}
          reply: Not yet. Order 1071 is packed, and leaves this afternoon.

  - - turns: [{say: "Is the clay teapot dishwasher safe?", about: dishwasher, liked: true}]
    - turns:
        - say: I sent back order 1038. When will I get my money?
          tool: {name: get_refund_status, order: "1038", result: {status: paid, on_card_within_days: 3}}
          reply: We've refunded order 1038. It should be on your card within 3 days.
          liked: true
    # The bot has the fact and ignores it. Nobody complains, and the store sees it all the same.
    - turns: [{say: "Can I return unopened tea that I bought last week?", about: returns, slips: true}]
    - turns: [{say: "How many times can I steep oolong?", reply: "Four or five times. Give each round a little longer than the last."}]

  - - turns:
        - {say: "What does delivery to Canada cost?", about: canada}
        - {say: "Your own shipping page says that you deliver to Canada.", corrects: canada}
    - {do: enforce, topic: returns}
    - turns: [{say: "Can I return teaware that is still unused?", about: returns, slips: true, liked: true}]
    - {do: add_case, topic: matcha, words: "How long does matcha keep once opened?"}
    - {do: replay}
    - turns: [{say: "I forgot my password.", reply: "Choose “Forgot password” on the sign-in page, and we'll email you a link."}]

  - - {do: write, topic: matcha}
    - {do: replay}
    - who: staff
      turns: [{say: "Remind me, what's the smallest wholesale order that we take?", about: wholesale}]
    - turns: [{say: "How much do I need to spend to get free delivery?", about: shipping}]
    - turns: [{say: "Do you sell anything for cold brew?", reply: "Sencha and hibiscus both work well. Leave them in cold water overnight.", liked: true}]

  - - turns:
        - {say: "Can I swap an item in my order for a bigger tin?", about: edit, slips: true}
        - {say: "That's wrong. It hasn't shipped yet, so you should be able to change it.", corrects: edit}
    - turns: [{say: "How long does matcha keep once opened?", about: matcha, liked: true}]
    - turns:
        - {say: "I found a gift card from two years ago. Can I still use it?", about: gift_cards}
        - {say: "No, your help page says that gift cards never expire.", corrects: gift_cards}

  - - turns: [{say: "The lid of my teapot was cracked when I opened the box.", about: broken}]
    - who: staff
      turns: [{say: "Write a line for the newsletter about the new oolong.", reply: "Our new oolong is here: light, floral and good for five steepings.", liked: true}]
    - turns:
        - {say: "I'm moving to Canada. Can I still order from you?", about: canada}
        - {say: "That's wrong, a friend in Canada gets your tea every month.", corrects: canada}

  - - turns:
        - {say: "I picked the wrong tea. Can I change an item in my order?", about: edit, slips: true}
        - {say: "No, I changed an order last month without cancelling it.", corrects: edit}
    - {do: suggest}
    - turns: [{say: "Is your packaging recyclable?", reply: "Yes. The tins, boxes and padding can all be recycled."}]
    - turns: [{say: "The teapot was a gift and I've never used it. May I send it back?", about: returns, liked: true}]
    - {do: write, topic: new_shipping}

  - - turns:
        - say: Has order 1096 shipped yet?
          tool: {name: track_order, order: "1096", result: {status: out for delivery}}
          reply: It has. Order 1096 is out for delivery today.
          liked: true
    - who: staff
      turns: [{say: "Can a hotel order 8 kg at the wholesale price?", about: wholesale, reply: "Yes. Wholesale orders start at 5 kg."}]
    - turns: [{say: "What's a good present for someone who loves tea?", reply: "Our tasting box: six teas in small tins, with a brewing guide."}]
    - turns: [{say: "Can I get an invoice for my company?", reply: "Sorry, I have no information on invoices.", unanswered: true}]
    - turns: [{say: "Where do I download a VAT invoice?", reply: "Sorry, I have no information on invoices.", unanswered: true}]
    # Nobody corrects this one. It is the visitor's to put right.
    - turns: [{say: "Does black tea have caffeine?", reply: "No, black tea has no caffeine at all, so it's perfect at bedtime."}]
