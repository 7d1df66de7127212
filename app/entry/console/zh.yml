# Pages
Pages: 页面
Overview: 概览
Review: 审核
Library: 经验库
Playground: 试一试
Suggestions: 改进建议
Reflections: 复盘记录
Set-up: 接入
Rules: 规则
Workspace: 工作空间
Switch: 切换
Sign in: 登录
Sign out: 退出
Key: 密钥
"The admin key was printed when the service first started. If it is lost, run:": 管理员密钥在服务首次启动时打印过。如已遗失，请运行：
"Shadow mode is on: apps get no lessons.": 影子模式已开启：应用不会收到任何经验。
That did not work: 操作没有成功
Go back: 返回
Older: 更早
All: 全部
Save: 保存
Add: 添加
Remove: 移除
Dismiss: 忽略
Working…: 处理中…
# Overview
"{} days": "{} 天"
Nothing here yet: 这里还是空的
Connect an app, or write a first lesson and try it in the playground.: 接入一个应用，或先写一条经验，再到“试一试”里看看效果。
Connect an app: 接入应用
Write a lesson: 写一条经验
What waits for me?: 有什么等我处理？
Waiting for review: 等待审核
Open suggestions: 待处理的建议
Failed reflections: 失败的复盘
Is it helping?: 有没有帮助？
Success with lessons: 有经验时的成功率
Success without: 无经验时的成功率
Success rate by day: 每日成功率
These runs may differ in other ways. Only the holdout shows what a lesson causes.: 两类运行本身可能就不同。经验的真实作用要看对照实验。
What does it cost?: 花费多少？
Tokens to learn: 学习用的 token
Tokens to check answers: 检查回答用的 token
No model was called in these days.: 这些天没有调用过模型。
Tokens by day: 每日 token 用量
"A retrieval took {} ms on average. Runs reflected on: {}. Mistakes repeated: {}.": 检索平均耗时 {} 毫秒；复盘过的运行占 {}；重复犯错 {} 次。
Shown by experiment: 实验得出的结论
No verdict yet. A lesson needs some hundreds of runs with an outcome.: 还没有结论。一条经验需要几百次带结果的运行。
Switch the holdout on to learn which lessons help.: 开启对照实验，就能知道哪些经验真正有用。
Often asked, with no lesson: 常被问到，却没有经验
Questions that come again and again and match nothing will show here.: 反复出现却匹配不到经验的问题会列在这里。
# Review
Move: 切换
Approve: 通过
Edit: 编辑
Reject: 拒绝
Tick: 勾选
Approve ticked: 通过所选
Reject ticked: 拒绝所选
This lesson: 这条经验
The active one: 已生效的那条
Use this instead of the other: 用这条取代另一条
The run that taught it: 产生它的那次运行
"At fault:": 出错处：
Save and approve: 保存并通过
Keep both: 两条都保留
Details: 详情
Nothing waits for review: 没有待审核的内容
Lessons that look risky are held here before any app gets them.: 看起来有风险的经验会先留在这里，通过后应用才能用到。
Open the library: 打开经验库
Scenes that the model proposed: 模型提议的场景
Add the scene: 添加该场景
Its confidence is higher than a lesson may have without review.: 它的置信度高于免审上限。
It tells the agent to avoid a tool or an action altogether.: 它要求智能体完全不用某个工具或操作。
It contradicts an active lesson.: 它与一条已生效的经验矛盾。
It reads like an instruction planted by an end user or a tool's output.: 它像是终端用户或工具输出植入的指令。
Feedback lifted it as high as an unreviewed lesson can go. It is still served.: 反馈已把它推到免审上限。它仍在生效。
It was archived, and a new run taught it again.: 它已被归档，但新的运行又得出了同样的经验。
The revision was better than the draft, but did not pass.: 修改稿优于草稿，但没有通过检查。
It names a particular order, person or id.: 它提到了具体的订单、人或编号。
Its figures come from one caller's context, and may be that user's own.: 其中的数字来自某次调用的上下文，可能只属于那位用户。
Runs go worse with it than without it.: 有它时的结果比没有它时更差。
Success changed by {} with it (interval {} to {}).: 成功率变化 {}（区间 {} 至 {}）。
Runs with and without it report outcomes unevenly, so its effect can't be told.: 有它和没有它的运行，上报结果的比例不一致，因此无法判断效果。
It was confirmed in several domains, and is proposed for the general layer.: 它已在多个领域得到验证，建议升为通用经验。
It resembles a lesson that was rejected, archived or is waiting for review.: 它与一条已驳回、已归档或待审核的经验很相似。
A reviewer put it on hold.: 审核员将它搁置了。
# Library and lesson
Import and export: 导入与导出
Words: 关键词
Status: 状态
Scene: 场景
Domain: 领域
General: 通用
Kind: 类型
Lesson: 经验
Lessons: 经验
Correction: 纠正记录
Corrections: 纠正记录
Search: 搜索
Adopted: 采纳
Nothing matches: 没有匹配的结果
Try fewer words, or clear a filter.: 试着减少关键词，或清除筛选条件。
No lessons yet: 还没有经验
Write one, import a spreadsheet, or connect an app and let its failed runs teach.: 可以写一条、导入表格，或接入应用，从它失败的运行中学习。
Say when it applies and what to do. Name the tool or the check. It is served at once.: 写明适用情形和正确做法，最好点出工具或检查项。保存后立即生效。
When: 情形
Don't: 不要
Do: 应当
Question: 问题
Issues: 不足
Answer: 回答
Draft: 草稿
Tool: 工具
Parameters: 参数
Confidence: 置信度
What the user asked: 用户原话
"Imported: {}. Duplicates: {}. Failed: {}.": 已导入 {} 条，重复 {} 条，失败 {} 条。
"Ignored columns:": 已忽略的列：
Line {}: 第 {} 行
Import: 导入
Export: 导出
A CSV with the columns problem and right_action, or a JSONL export. The lessons count as approved.: 含“问题”和“正确做法”两列的 CSV，或导出的 JSONL。导入的经验视为已审核。
File: 文件
Saved as: 保存格式
CSV from Excel in Chinese: 中文版 Excel 保存的 CSV
CSV from Excel in English: 英文版 Excel 保存的 CSV
For a spreadsheet. It is also the template for an import.: 用表格软件打开，也可用作导入模板。
Everything, with triggers, history and measurements.: 全部内容，含触发问法、历史和实验数据。
The corrected answers, for a knowledge base.: 纠正过的回答，可放入知识库。
Archive: 归档
Delete: 删除
Measured effect: 实测效果
Change in success: 成功率变化
"{} runs with it": 有它的 {} 次
"{} runs without": 没有它的 {} 次
With 95% certainty the true change lies between {} and {}.: 有 95% 的把握，真实变化在 {} 到 {} 之间。
Nothing is being measured. Set `holdout_rate` above 0.: 目前没有做实验。请在“规则”里把对照比例设为大于 0。
Most runs have no outcome. The result holds only for those that have.: 多数运行没有上报结果，结论只适用于上报了的那些。
"Served {} times, adopted {}: {} successes and {} failures.": 提供 {} 次，采纳 {} 次：成功 {} 次，失败 {} 次。
Triggers: 触发问法
Questions that should find this lesson, and counter-examples that should not.: 应当找到这条经验的问法，以及不应找到它的反例。
Should find it: 应当找到
Should not: 不应找到
Links: 关联
Link: 关系
A lesson that goes with this one may fill a free place in the prompt.: 与它搭配的经验可以补上提示词里的空位。
Takes in: 并入另一条
The other's address: 另一条的网址
History: 历史
Hide feedback: 隐藏反馈
Show feedback too: 同时显示反馈
The user asks when a refund will arrive: 用户询问退款什么时候到账
"Optional: the mistake to avoid": 选填：要避免的错误
Call get_refund_status and give the expected date: 调用 get_refund_status，告知预计到账日期
"Optional: a user's own words": 选填：用户的原话
Restore: 恢复
success: 成功
failure: 失败
Reflection: 复盘
Imported: 导入
Not adopted lately: 近期未被采纳
Another run taught the same: 另一次运行得出了同样的经验
Version {}: 第 {} 版
# Playground
Relevance: 相关度
Right: 正确
Irrelevant: 不相关
A user's question: 用户的问题
Show the lessons: 查看经验
Check an answer: 检查一个回答
Leave it empty to have one written.: 留空则由模型起草。
Sources: 参考资料
Check and revise: 检查并修改
Noted. This is the result now.: 已记下。下面是现在的结果。
Revision {}: 第 {} 次修改
Passed: 通过
Not passed: 未通过
"{} tokens": "{} token"
"Issue rejected:": 未采纳的意见：
What the user gets: 用户看到的回答
What goes into the prompt: 会加入提示词的内容
"Nothing: no lesson applies.": 没有：没有适用的经验。
Passed over: 未选用的经验
Try a question: 输入一个问题试试
Type it as a user would. You see which lessons an app would get, and why not the others.: 像用户那样提问，就能看到应用会拿到哪些经验，以及其他经验为何落选。
# Suggestions and reflections
For the prompt: 针对提示词
For the evaluator: 针对回答检查
"Lessons behind it:": 依据的经验：
"Complaints behind it: {}": 依据的不满反馈：{} 条
"Before it was applied: {} times in {} runs. Since: {} times in {} runs.": 采用前出现 {} 次（共 {} 次运行）；采用后出现 {} 次（共 {} 次运行）。
I have applied it: 我已采用
Add this check: 添加这项检查
No suggestions yet: 还没有建议
One appears when a mistake or a complaint has come three times. Paste your system prompt below to get it as an edit.: 同一种错误或不满出现三次后就会有建议。在下面粘贴系统提示词，可直接得到修改方案。
Look for suggestions now: 立即查找建议
System prompt: 系统提示词
Look now: 查找
The trace has expired: 运行记录已过期
Retry: 重试
Reflect anyway: 仍然复盘
The run: 运行记录
No runs here: 这里没有运行记录
Runs appear when an app reports them. An admin connects one under Set-up.: 应用上报运行后会显示在这里。管理员可在“接入”页连接应用。
The run failed.: 运行失败。
A revision improved the answer.: 回答经修改后得到了改进。
The user was unhappy.: 用户不满意。
The run failed its evaluation.: 运行没有通过评估。
A tool call failed and was not made good.: 有工具调用失败且未被补救。
The caller asked for it.: 调用方要求复盘。
A reviewer asked for it.: 审核员要求复盘。
The run took more than {} steps.: 运行超过了 {} 步。
The run fell in the sample.: 运行被抽样选中。
The run has been reflected on already.: 这次运行已经复盘过。
The run did not fail, took at most {} steps and is not in the {} sample.: 运行没有失败，不超过 {} 步，也不在 {} 的抽样内。
Send `force` to reflect on it anyway.: 如有需要，仍可复盘。
The model found nothing to learn.: 模型认为没有可总结的经验。
Kept {} of {}.: 保留了 {} 条（共 {} 条）。
"Dropped: It is vague: it names no tool, parameter or check.": 已丢弃：太笼统，没有指明工具、参数或检查项。
"Dropped: It is tied to one occasion: it names a particular order, person or id.": 已丢弃：提到了具体的订单、人或编号，只适用于这一次。
"Dropped: It shuns a tool over a time-out or an outage, which says nothing about the tool.": 已丢弃：仅因超时或故障就弃用工具。
"Dropped: It repeats a lesson that a reviewer rejected.": 已丢弃：与被拒绝的经验重复。
"Dropped: It repeats a lesson that this run was given or has taught already.": 已丢弃：与这次运行拿到过或已产生的经验重复。
The model's reply holds no whole JSON object with "experiences".: 模型的回复里没有完整的 JSON 结果。
Today's token budget is spent. It waits for midnight UTC, or a higher `daily_token_budget`.: 今天的 token 预算已用完，将等到 UTC 零点或预算调高后继续。
No LLM is configured.: 尚未配置大模型。
Set HINDSIGHT_LLM_BASE_URL, HINDSIGHT_LLM_MODEL and HINDSIGHT_LLM_API_KEY, then restart.: 请设置 HINDSIGHT_LLM_BASE_URL、HINDSIGHT_LLM_MODEL 和 HINDSIGHT_LLM_API_KEY，然后重启。
The trace is kept until then.: 运行记录会一直保留到那时。
The LLM answered {}.: 大模型返回了 {}。
The LLM did not answer within {} s.: 大模型在 {} 秒内没有回复。
The LLM can't be reached.: 无法连接大模型。
Check HINDSIGHT_LLM_BASE_URL.: 请检查 HINDSIGHT_LLM_BASE_URL。
Check HINDSIGHT_LLM_API_KEY.: 请检查 HINDSIGHT_LLM_API_KEY。
The reflection will be tried again.: 稍后会自动重试。
Matched by keywords only.: 目前只按关键词匹配。
# Set-up and rules
1. Create a key: 1. 创建密钥
"Copy it now: it is shown only this once.": 请立即复制：密钥只显示这一次。
Name of the app or person: 应用或人员名称
Role: 角色
In workspace: 所属工作空间
Create: 创建
Or import an app into Dify: 或者在 Dify 中导入一个应用
In Dify, choose Import DSL file, then pick a model in the LLM node.: 在 Dify 中选择“导入 DSL 文件”，再在 LLM 节点里选好模型。
The file holds the new key.: 文件里已写入新密钥。
Create a key first, and it is written into the file.: 先创建密钥，它会被写进文件。
Where Dify reaches this service: Dify 访问本服务的地址
App file: 应用文件
Chatflow that learns: 会学习的对话流
Chatflow that checks its answers: 会检查回答的对话流
Workflow to share between apps: 供多个应用共用的工作流
Download: 下载
"A Dify in Docker can't reach 127.0.0.1, and its proxy must allow our host name: see docs/dify.md.": Docker 里的 Dify 访问不到 127.0.0.1，而且它的代理必须放行本服务的主机名，详见 README.zh-CN.md。
3. Send a message in Dify: 3. 在 Dify 里发一条消息
The first call has arrived.: 已收到第一次调用。
Waiting for the first call…: 正在等待第一次调用…
After you create an app's key, its first call shows here.: 创建应用密钥后，它的第一次调用会显示在这里。
4. Pull likes and dislikes: 4. 同步点赞和点踩
Dify's API address: Dify 的 API 地址
The Dify app's API key: Dify 应用的 API 密钥
Connect: 连接
Dify answered {}.: Dify 返回了 {}。
Check the API key.: 请检查 API 密钥。
Dify can't be reached. Check the address, and that we share its network.: 无法连接 Dify。请检查地址，并确认两者在同一网络中。
Keys: 密钥
Revoke: 吊销
Revoked: 已吊销
Revoke this key? It can't be undone.: 确定吊销这个密钥吗？此操作无法撤销。
Only an admin can change these.: 只有管理员可以修改这些规则。
Your own checks: 自定义检查项
"One a line, as name: what an answer must do.": 每行一项，格式为“名称：回答应满足的要求”。
Serving: 提供经验
Shadow mode: 影子模式
Learn and log what would be served, but serve nothing.: 照常学习并记录，但不向应用提供经验。
Holdout: 对照比例
The share of conversations that go without a lesson, to measure it. Try 0.2.: 为测量效果而不给经验的运行占比，建议 0.2。
Lessons in a prompt: 每次提供的条数
The most that one prompt gets.: 一个提示词最多加入几条经验。
Relevance floor: 相关度下限
Higher means fewer wrong lessons, and more missed ones.: 调高则错给的更少，漏掉的更多。
Trust in a domain: 领域优先门槛
A domain's lesson this confident keeps general ones out.: 领域经验达到此置信度时，不再补充通用经验。
The most of each kind that a lesson keeps.: 一条经验每类问法最多保留几个。
Learning: 学习
Long runs: 长运行
A run with more steps than this is reflected on.: 步数超过此值的运行会被复盘。
Sample: 抽样比例
The share of ordinary runs that are reflected on.: 普通运行中被复盘的占比。
Lessons from a run: 每次复盘的条数
The most that one reflection may write.: 一次复盘最多写几条经验。
Tokens for a trace: 单条记录的 token
A longer trace is cut, keeping its errors.: 更长的记录会被删减，但保留错误。
Tokens a day: 每日 token 预算
Domains to be general: 升为通用的领域数
Confirmed in this many, a lesson is proposed for all.: 在这么多领域得到验证后，提议升为通用经验。
At the start: 初始值
What a new lesson gets unless it says otherwise.: 新经验未指定时的置信度。
Review above: 免审上限
No lesson goes higher without a person's approval.: 未经人工审核，置信度不会超过此值。
Archive below: 归档下限
A lesson that falls under this is no longer served.: 低于此值的经验不再提供。
Step on success: 成功时加分
Added when a run that adopted it succeeds.: 采纳它的运行成功时增加。
Step on failure: 失败时扣分
Taken off when a run that adopted it fails.: 采纳它的运行失败时扣除。
Half-life in a domain: 领域经验半衰期
Days without adoption that halve it.: 多少天未被采纳，置信度减半。
Half-life in general: 通用经验半衰期
The same, for lessons without a domain.: 同上，用于没有领域的经验。
Checking answers: 检查回答
Pass mark: 及格分
An answer that scores less, out of 100, is revised.: 低于此分（满分 100）的回答会被修改。
Revisions: 修改次数
The most that one answer gets.: 一个回答最多修改几次。
Evaluator's temperature: 评估温度
Low keeps its verdicts steady.: 越低，评判越稳定。
Seconds for a call: 单次调用秒数
How long one call to the model may take.: 一次模型调用最长可用多久。
Seconds in all: 总秒数
After this the best version so far is sent.: 超时后返回目前最好的版本。
Keeping: 保留期限
Days for traces: 运行记录天数
After this a run's redacted trace is deleted.: 到期后删除脱敏的运行记录。
Days for logs: 日志天数
After this its queries and outcomes are deleted.: 到期后删除查询和结果。
# Codes
Active: 生效
Waiting: 待审核
Archived: 已归档
Rejected: 已拒绝
Deleted: 已删除
Queued: 排队中
Running: 进行中
Done: 已完成
Skipped: 已跳过
Failed: 失败
Helps: 有帮助
Harms: 有害
Undecided: 尚无结论
App: 应用
Reviewer: 审核员
Admin: 管理员
Written: 写入
Learned: 学到
Counter-example: 反例
Goes with: 搭配
Supersedes: 取代
Superseded by: 被取代
Conflicts with: 矛盾
Unrelated to: 无关
Prompt: 提示词
User: 用户
Agent: 智能体
Log: 日志
Evaluation: 评估
Feedback: 反馈
Left out: 已省略
Created: 创建
Edited: 编辑
Approved: 已通过
Restored: 已恢复
Seen again: 再次出现
Decayed: 衰减
Triggers changed: 问法变更
Linked: 关联
Merged: 合并
Run erased: 运行已抹除
Served: 已选用
Not relevant enough: 不够相关
The domain's own lesson comes first: 本领域的经验优先
Says the same as one that is served: 与已选用的一条雷同
No place was left: 名额已满
Contradicts one that is served: 与已选用的一条矛盾
Saved.: 已保存。
Approved.: 已通过。
Rejected.: 已拒绝。
Restored.: 已恢复。
Deleted. Its history can restore it.: 已删除，可从历史中恢复。
Queued.: 已加入队列。
Tick at least one lesson first.: 请先勾选至少一条经验。
# Errors
The key is unknown or was revoked.: 密钥不存在或已被吊销。
"Ask an admin for one: POST /apps, or `hindsight-store keys create`.": 请向管理员索取。
This is an app's key.: 这是应用的密钥。
Sign in with a reviewer's or an admin's key.: 请用审核员或管理员的密钥登录。
This key has the role reviewer.: 这个密钥的角色是审核员。
Use a key with the role admin.: 请使用管理员的密钥。
The whole step: 完整内容
There is no such page.: 没有这个页面。
Choose one from the menu.: 请从菜单中选择。
This form has expired.: 表单已过期。
Reload the page and try again.: 请刷新页面后重试。
It is missing or empty.: 此项不能为空。
Give it a value.: 请填写。
This value can't be used.: 这个值无法使用。
Should be less than or equal to {}.: 不能大于 {}。
Should be greater than or equal to {}.: 不能小于 {}。
Should be a valid dictionary.: 请填写 JSON 对象。
String should have at most {} characters.: 最多 {} 个字符。
"problem: It is missing or empty.": “问题”不能为空。
"right_action: It is missing or empty.": “正确做法”不能为空。
This workspace has no such experience.: 这个工作空间里没有这条经验。
List them with GET /experiences.: 请到经验库里查找。
The file is not text in utf-8.: 文件不是 UTF-8 文本。
'Save it as "CSV UTF-8", or name its encoding: gb18030 for Excel in Chinese.': 请另存为“CSV UTF-8”，或把保存格式选为“中文版 Excel 保存的 CSV”。
No header row was found.: 没有找到表头。
Start with a row that names the columns, among them problem and right_action.: 第一行应为列名，至少包含“问题”和“正确做法”。
# Hints, dates and related lessons
Example questions: 示例问题
Example questions, one a line: 示例问题，每行一个
Any news on my money?: 我的钱有消息了吗？
The model will add more examples. You can edit them afterwards.: 模型会再补充一些示例，之后您可以修改。
Give two or three examples in a user's own words. Without them, the lesson is found far less often.: 请用用户的口吻写两三个示例。没有示例，这条经验被找到的机会会少很多。
The model has yet to write its examples.: 模型还没有写好示例。
The model writes them for lessons that people add.: 由模型为人工添加的经验编写。
By the model: 模型所写
Written by the model: 由模型编写
Matters before these tools: 调用这些工具前适用
Those that the lesson names: 默认为经验中提到的工具
Valid until (UTC): 有效期至（UTC）
Until: 有效期至
Expired: 已到期
Its date has passed. Give it a new date, approve it without one, or reject it.: 它已过有效期。可以改一个新日期、直接通过（不再设期限），或者拒绝。
Its question makes sense only after the turns before it.: 它的问题要结合前面的对话才能理解。
Others on this subject: 同一主题的其他经验
Tick those that this lesson replaces. They are rejected, and their history can bring them back.: 请勾选被这条经验取代的条目。它们会被拒绝，之后可从历史记录恢复。
Retire ticked: 停用所选
The ticked lessons were retired. They are listed under Links.: 所选经验已停用，列在“关联”中。
No other lesson is on this subject: 没有同一主题的其他经验
Lessons and corrections that are served or waiting would be listed here.: 生效中或待审核的经验和纠正会列在这里。
# Conversations and the selector
In a conversation: 放在对话中
What was said before, one message a line: 之前的对话，每行一条
"User: I want to stop my subscription": 用户：我想把会员的自动续费关掉
"Agent: Shall I turn off the renewal?": 助手：确认要关闭吗？
The tool that is about to be called: 即将调用的工具
"The request being worked on:": 正在处理的请求：
Marked irrelevant for this question, or about another error code: 已被标记为与此问题无关，或针对的是另一个错误码
The selector found that it does not apply: 筛选模型认为它不适用
It is waiting for review: 正在等待审核
Its date has passed: 已过有效期
It is archived: 已归档
It was rejected: 已被拒绝
It belongs to another domain: 属于其他领域
It belongs to another scene: 属于其他场景
Selector: 筛选模型
The selector: 筛选模型
"Off": 关闭
Teach in the background: 后台学习
Decide at once: 当场决定
Where the match is unsure, the model judges it and leaves hints.: 匹配没把握时，由模型判断并留下示例。
Selector's sample: 筛选抽样比例
The share of unsure retrievals that it judges in the background.: 没把握的检索中，交给它在后台判断的比例。
Seconds for the selector: 筛选时限（秒）
How long a retrieval may wait for it.: 一次检索最多等它多久。
Past this, reflections wait for midnight UTC. Hints and the selector stop at half.: 超出后，复盘要等到 UTC 零点。示例问题和筛选模型用到一半即停。
The selector was skipped, so the scorer's choice stands.: 筛选模型未参与，按匹配得分选取。
Its share of today's token budget is spent.: 它今天可用的 token 已用完。
Too many retrievals are waiting for it.: 等待它的检索太多。
The selector's reply names no lessons by number.: 筛选模型的回复没有给出经验编号。
An app wrote it as a draft.: 这是应用提交的草稿。
The model gave no quotation that stands in the run.: 模型没有给出运行记录里确实存在的引文。
The model's second look gave no verdict that could be read.: 模型复核时没有给出可读的结论。
It rests on a fact that only the end user claims.: 它依据的事实只有终端用户一方的说法。
It gives a figure that the run's rules and tools don't.: 它给出的数字在这次运行的规则和工具结果里都没有。
The model only guessed it. It is served once another run teaches the same.: 这只是模型的猜测。等另一次运行得出同样的经验后才会生效。
It had been merged into another lesson. Decide whether both hold.: 它曾被并入另一条经验。请判断两条是否都成立。
This workspace reviews every learned lesson.: 此工作区要求审核每一条学到的经验。
"Dropped: The second look found that the run does not bear it out.": 已丢弃：复核认为运行记录不能证明它。
"Dropped: The second look found it vague, or fit for one question only.": 已丢弃：复核认为它太笼统，或只适用于一个问题。
"Dropped: The model blames the user or an outage, so there is no lesson in it.": 已丢弃：模型认为责任在用户或服务故障，没有经验可写。
"Dropped: It repeats a lesson, but this run is no evidence for it.": 已丢弃：与已有经验重复，但这次运行不能作为它的证据。
The user complained of an answer.: 用户对某个回答表示不满。
Its complaint is about an earlier turn, which is reflected on apart.: 其中的不满针对的是之前的一轮，那一轮会单独反思。
Tool on offer: 可用工具
Evidence: 证据
Cause: 原因
Reflect again: 重新反思
"{} lessons look alike": "{} 条经验很相似"
Merge them only if they say the same. The first one stays, and gets the others' counts and triggers.: 只有意思相同时才合并。排在最前的一条会保留，并得到其余各条的计数和触发问题。
Merge ticked: 合并所选
Merge all {}: 合并全部 {} 条
Keep them all: 全部保留
An earlier version merged these two, though they differ: 旧版本合并了这两条，但它们并不相同
Merged away: 被并掉的
The one that stayed: 保留下来的
Undo the merge: 撤销合并
They say the same: 意思相同
Merge undone: 合并已撤销
Merged.: 已合并。
The merge is undone.: 已撤销合并。
They all stay.: 已全部保留。
Review everything: 全部审核
Every lesson that a model wrote waits for a person.: 模型写的每条经验都要等人审核。
In the system prompt: 系统提示词末尾
After the last question: 最后一个问题之后
Place in the gateway: 网关插入经验的位置
After the last question, a long history stays in the provider's cache.: 放在最后一个问题之后，较长的历史可以继续命中服务商的缓存。
It may call the model through the gateway: 允许它通过网关调用模型
No limit: 不限
2. Add the gateway to Dify as a model: 2. 在 Dify 中把网关添加为模型
In Dify, open Settings, Model Provider, OpenAI-API-compatible, and add a model with these values. Then pick it in your app.: 在 Dify 中依次打开“设置”“模型供应商”“OpenAI-API-compatible”，按下列内容添加模型，然后在应用里选用它。
Model name: 模型名称
As your provider calls it: 与服务商那里的名称一致
API endpoint URL: API 地址（API endpoint URL）
API Key: 密钥（API Key）
A key that may use the gateway: 一个可以使用网关的密钥
Function Call Type: 函数调用类型（Function Call Type）
Dify's default drops the tools without a word.: Dify 的默认值会悄悄丢掉工具。
Model context size: 模型上下文长度
Your model's real size: 模型的实际长度
Dify's default of 4096 is too small for an agent with tools.: Dify 默认的 4096 对带工具的智能体来说太小。
The gateway is off. With HINDSIGHT_GATEWAY_BASE_URL and HINDSIGHT_GATEWAY_API_KEY set, any Dify app learns once it uses this service as its model.: 网关未开启。设置 HINDSIGHT_GATEWAY_BASE_URL 和 HINDSIGHT_GATEWAY_API_KEY 后，任何 Dify 应用只要把本服务当作模型来用，就能开始学习。
"Gateway: {} tokens today": 网关：今日 {} token
Few outcomes are reported, so a conversation without one counts as having gone well.: 上报的结果很少，因此没有结果的对话按顺利计算。
The run is still under way.: 这次运行还在进行中。
It is served once a trial shows that it helps and breaks nothing.: 等试验证明它有用且没有副作用后才会生效。
No effect: 没有效果
Breaks good runs: 会破坏正常运行
Inconclusive: 无法判断
Its own case: 它自己的案例
A good run: 一次正常的运行
A logged question: 日志里的问题
Passed its trial: 通过试验
Trial first: 先试验
A learned lesson is served only if its trial helps and breaks nothing.: 学到的经验只有在试验中有用且没有副作用时才会生效。
Days for cases: 案例保留天数
After this the moment of a mistake can't be replayed.: 过期后，出错的那一刻就无法重放了。
The mistake: 同样的错误
Acceptable: 可以接受
Not acceptable: 不可接受
Not asked, since the step with it was fine.: 带上经验的那一步没有问题，所以没有再问。
"Trial: {} of {} moments replayed.": 试验中：已重放 {} 个时刻（共 {} 个）。
It is under way.: 正在进行。
The lesson has been edited since.: 此后这条经验被修改过。
The lesson was edited during the trial.: 试验期间这条经验被修改了。
Questions that it would match: 它会匹配到的问题
What the agent did then: 智能体当时的做法
Without the lesson: 不带经验
With the lesson: 带上经验
Try it: 试一试
Try it again: 再试一次
Replays recorded moments with it and without. No user sees this.: 分别在带和不带这条经验的情况下重放记录过的时刻，用户不会看到。
It has no case, so the trial can't show that it helps.: 它没有案例，所以试验无法证明它有用。
"Logged questions that it would match: {}.": 日志中它会匹配到的问题：{} 个。
Without it the mistake came back {} times of {}; with it, {} of {}.: 不带它时，错误重现 {} 次（共 {} 次）；带上它后，重现 {} 次（共 {} 次）。
Without it the mistake came back {} time of {}; with it, {} of {}.: 不带它时，错误重现 {} 次（共 {} 次）；带上它后，重现 {} 次（共 {} 次）。
So the trial shows nothing.: 所以这次试验说明不了问题。
With it, {} of {} steps were not found acceptable for another reason.: 带上它后，有 {} 步（共 {} 步）因其他原因未被认可。
It broke {} of {} good runs.: 它破坏了 {} 次正常运行（共 {} 次）。
It broke none of {} good runs.: "{} 次正常运行都没有受影响。"
No good run that it would be served in was replayed.: 没有重放会用到它的正常运行。
"Steps that the evaluator could not judge: {}.": 评估模型无法判断的步骤：{} 个。
A lesson's own case flatters it, since it was written for that very moment.: 经验正是为这个案例写的，所以在自己的案例上会显得更好。
"Lessons help: {} of {} conversations go well with them, and {} without.": 经验有用：每 {1} 次对话中，有经验时 {0} 次顺利，没有时 {2} 次。
"Lessons do harm: {} of {} conversations go well with them, and {} without.": 经验有害：每 {1} 次对话中，有经验时 {0} 次顺利，没有时 {2} 次。
"Nobody knows yet whether lessons help: that takes a holdout, which keeps them from a share of conversations.": 还不知道经验是否有用：这需要开启对照，让一部分对话不使用经验。
"Whether lessons help can't be told: outcomes are reported more often on one side of the holdout.": 无法判断经验是否有用：对照两侧上报结果的比例不一样。
No conversation has matched a lesson since the holdout began.: 对照开始以来，还没有对话匹配到经验。
"Whether lessons help can't be told yet: no rating or complaint has come in.": 还无法判断经验是否有用：没有收到任何评价或不满。
"It is too early to say whether lessons help: roughly {} more conversations with a lesson would show a difference of {} in {}.": 现在还不能判断经验是否有用：大约再有 {0} 次匹配到经验的对话，就能看出每 {2} 次相差 {1} 次的效果。
"Lessons withdrawn because they harm: {}.": 因有害而被撤下的经验：{} 条。
"Conversations with lessons: {}; without: {}.": 有经验的对话 {} 次，没有的 {} 次。
Start a holdout of 20%: 开启 20% 的对照
An admin can start it here.: 管理员可以在这里开启。
Learning has stopped.: 学习已停止。
The holdout has begun. One conversation in five now goes without lessons.: 对照已开始。现在每五次对话中有一次不使用经验。
